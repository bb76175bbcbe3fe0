#include "recorder/trace_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "recorder/json.h"

namespace torch_nvtx::recorder {
namespace {

constexpr std::string_view kHeader =
    R"({"otherData":{"recorder":"torch_nvtx","format":1},"displayTimeUnit":"ns","traceEvents":[)"
    "\n";
constexpr std::string_view kSeparator = ",\n";
constexpr std::string_view kFooter = "\n]}\n";
constexpr std::size_t kGrowth = std::size_t{256} << 10U;

// Absolute, since the program may change its working folder between two uses of the file.
std::string folder(int window_number) {
  const char* chosen = std::getenv("TORCH_NVTX_TRACE_DIR");  // NOLINT(concurrency-mt-unsafe)
  std::string path = chosen != nullptr && *chosen != '\0' ? chosen : ".";
  path += window_number > 0 ? "." + std::to_string(window_number) : "";
  std::array<char, PATH_MAX> absolute{};
  return realpath(path.c_str(), absolute.data()) != nullptr ? absolute.data() : path;
}

class OpenFile {
 public:
  OpenFile(const std::string& path, int flags)
      : descriptor_(open(path.c_str(), O_RDWR | O_CLOEXEC | flags, 0666)) {}
  ~OpenFile() {
    if (descriptor_ >= 0) {
      close(descriptor_);
    }
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile(OpenFile&&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  OpenFile& operator=(OpenFile&&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

  // 0 if the file did not open.
  [[nodiscard]] ino_t inode() const {
    struct stat status{};
    return descriptor_ >= 0 && fstat(descriptor_, &status) == 0 ? status.st_ino : 0;
  }

 private:
  int descriptor_;
};

bool write_at(int descriptor, std::string_view bytes, std::size_t offset) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno != EINTR) {
      return false;
    }
    const auto count = static_cast<std::size_t>(std::max<ssize_t>(written, 0));
    bytes.remove_prefix(count);
    offset += count;
  }
  return true;
}

}  // namespace

bool TraceFile::fail(const char* action) {
  const std::string cause = std::generic_category().message(errno);
  const std::string line = "torch_nvtx: the recorder cannot " + std::string(action) + " " + path_ +
                           ": " + cause + ". Set TORCH_NVTX_TRACE_DIR to a writable folder.\n";
  static_cast<void>(std::fputs(line.c_str(), stderr));
  failed_ = true;
  return false;
}

bool TraceFile::create() {
  // Process ids repeat: across containers, across nodes, and after exec.
  const std::string stem = folder(window_number_) + "/torch_nvtx-" + std::to_string(getpid());
  std::string start(kHeader);
  start += R"({"ph":"M","name":"process_name","pid":)" + std::to_string(getpid());
  start += R"(,"args":{"name":)";
  append_string(start, program_invocation_short_name);
  start += "}}";
  end_ = start.size();
  for (int attempt = 1;; ++attempt) {
    path_ = stem + (attempt > 1 ? "-" + std::to_string(attempt) : "") + ".json";
    const OpenFile file(path_, O_CREAT | O_EXCL);
    if (file.descriptor() >= 0) {
      inode_ = file.inode();
      return write_at(file.descriptor(), start.append(kFooter), 0) || fail("write");
    }
    if (errno != EEXIST) {
      return fail("create");
    }
  }
}

bool TraceFile::map_room_for(std::size_t bytes) {
  if (window_ != nullptr && end_ + bytes <= window_offset_ + window_size_) {
    return true;
  }
  unmap();
  errno = ENOENT;  // the cause, if another file has taken the name
  const OpenFile file(path_, 0);
  if (file.inode() != inode_) {
    return fail("reopen");
  }
  // Real writes reserve the space: a full disk is then an error here and not a SIGBUS later.
  const std::string padding(bytes + kGrowth, ' ');
  if (!write_at(file.descriptor(), padding, end_ + kFooter.size())) {
    return fail("write");
  }
  window_offset_ = end_ - (end_ % static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
  window_size_ = end_ + padding.size() - window_offset_;
  void* window = mmap(nullptr, window_size_, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(),
                      static_cast<off_t>(window_offset_));
  if (window == MAP_FAILED) {
    return fail("map");
  }
  window_ = static_cast<char*>(window);
  return true;
}

void TraceFile::append(std::string_view event) {
  if (failed_ || (path_.empty() && !create()) ||
      !map_room_for(kSeparator.size() + event.size() + kFooter.size())) {
    return;
  }
  char* next = window_ + (end_ - window_offset_);
  for (const std::string_view part : {kSeparator, event, kFooter}) {
    next = std::copy(part.begin(), part.end(), next);
  }
  end_ += kSeparator.size() + event.size();
}

void TraceFile::unmap() {
  if (window_ != nullptr) {
    munmap(window_, window_size_);
    window_ = nullptr;
  }
}

void TraceFile::trim() {
  unmap();
  if (failed_ || path_.empty()) {
    return;
  }
  const OpenFile file(path_, 0);
  if (file.inode() == inode_ &&
      ftruncate(file.descriptor(), static_cast<off_t>(end_ + kFooter.size())) != 0) {
    fail("finish");
  }
}

void TraceFile::move_to_window(int number) {
  trim();
  detach();
  window_number_ = number;
}

void TraceFile::detach() {
  unmap();
  *this = TraceFile();
}

}  // namespace torch_nvtx::recorder
