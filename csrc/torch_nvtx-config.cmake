# find_package(torch_nvtx) defines the target torch_nvtx::torch_nvtx, for programs with no Python.
# It is built from source with your project, because LibTorch's autograd has no stable ABI.
if(TARGET torch_nvtx)
  return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)

find_library(TORCH_NVTX_TORCH_CPU torch_cpu HINTS "${TORCH_INSTALL_PREFIX}/lib")
if(NOT TORCH_NVTX_TORCH_CPU)
  message(FATAL_ERROR "LibTorch was not found. Put its folder in CMAKE_PREFIX_PATH.")
endif()
get_filename_component(_torch_nvtx_lib "${TORCH_NVTX_TORCH_CPU}" DIRECTORY)

file(GLOB _torch_nvtx_hints "${_torch_nvtx_lib}/../../nvidia/*/include")
find_path(TORCH_NVTX_NVTX3_DIR nvtx3/nvToolsExt.h
          HINTS ${_torch_nvtx_hints} "$ENV{CUDA_HOME}/include" /usr/local/cuda/include)
if(NOT TORCH_NVTX_NVTX3_DIR)
  message(FATAL_ERROR "The nvtx3 headers were not found. Install the CUDA Toolkit or the Python "
                      "package nvidia-nvtx, or name their parent in TORCH_NVTX_NVTX3_DIR.")
endif()

set(_torch_nvtx_root "${CMAKE_CURRENT_LIST_DIR}")
file(GLOB _torch_nvtx_core "${_torch_nvtx_root}/nvtx/*.cpp")
set(_torch_nvtx_bound autograd/backward autograd/engine_watch autograd/markers autograd/node_events
                      autograd/passes standalone/entry)
list(TRANSFORM _torch_nvtx_bound REPLACE "(.+)" "${_torch_nvtx_root}/\\1.cpp")

add_library(torch_nvtx SHARED ${_torch_nvtx_core} ${_torch_nvtx_bound})
add_library(torch_nvtx::torch_nvtx ALIAS torch_nvtx)
# One unit, so that torch's headers are parsed once.
set_source_files_properties(${_torch_nvtx_bound} PROPERTIES UNITY_GROUP torch_nvtx_bound)
set_target_properties(torch_nvtx PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON
                                            UNITY_BUILD_MODE GROUP)
target_compile_features(torch_nvtx PRIVATE cxx_std_20 INTERFACE cxx_std_17)
target_compile_definitions(torch_nvtx PUBLIC TORCH_NVTX_LINKED)
target_include_directories(torch_nvtx PUBLIC "${_torch_nvtx_root}/include"
                           PRIVATE "${_torch_nvtx_root}" "${TORCH_NVTX_NVTX3_DIR}")
target_link_libraries(torch_nvtx PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# LibTorch's CPU part is enough, and unlike find_package(Torch) needs no CUDA Toolkit.
target_include_directories(torch_nvtx SYSTEM PUBLIC "${_torch_nvtx_lib}/../include"
                           "${_torch_nvtx_lib}/../include/torch/csrc/api/include")
target_link_libraries(torch_nvtx PUBLIC "${TORCH_NVTX_TORCH_CPU}" "${_torch_nvtx_lib}/libc10.so")
