#pragma once

namespace torch_nvtx {

// Each thread's own T. In a shared library, every use of a thread_local is a function call, and
// one with a constructor takes several. So this keeps a plain pointer, and callers keep the result.
template <typename T>
T& per_thread() {
  thread_local T* instance = nullptr;
  T* found = instance;
  if (__builtin_expect(found == nullptr, 0)) {
    thread_local T object;
    found = instance = &object;
  }
  return *found;
}

}  // namespace torch_nvtx
