// A sampler that took the GIL would slow the program, would see it only where torch lets go of the
// GIL, and would be blind in a hang. Without the GIL, any object may be freed as it is read. So the
// kernel copies every byte, which turns a bad address into a lost sample.
#include "python/stacks.h"

#include <Python.h>
#include <frameobject.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "python/line_table.h"

namespace torch_nvtx {
namespace {

using Address = std::uintptr_t;

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

bool copy_from(Address address, void* target, std::size_t size) {
  iovec local{target, size};
  iovec remote{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  return address != 0 && syscall(SYS_process_vm_readv, getpid(), &local, 1, &remote, 1, 0) ==
                             static_cast<long>(size);
}

template <typename Value>
std::optional<Value> value_at(Address address) {
  Value value;
  return copy_from(address, &value, sizeof(Value)) ? std::optional(value) : std::nullopt;
}

void append_utf8(std::string& text, std::uint32_t point) {
  const unsigned more =
      (point >= 0x80 ? 1 : 0) + (point >= 0x800 ? 1 : 0) + (point >= 0x10000 ? 1 : 0);
  if ((point >= 0xD800 && point < 0xE000) || point > 0x10FFFF || point == 0) {
    text += '?';
    return;
  }
  constexpr std::array<std::uint32_t, 4> kFirst{0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kFirst.at(more) | point >> (6 * more));
  for (unsigned left = more; left-- > 0;) {
    text += static_cast<char>(0x80U | (point >> (6 * left) & 0x3FU));
  }
}

std::optional<std::string> text_at(const PyObject* object) {
  constexpr Py_ssize_t kLongest = 4096;
  const auto head = value_at<PyASCIIObject>(address_of(object));
  if (!head || head->ob_base.ob_type != &PyUnicode_Type || head->state.compact == 0 ||
      head->length < 0 || head->length > kLongest) {
    return std::nullopt;
  }
  const std::size_t width = std::clamp<std::size_t>(head->state.kind, 1, 4);
  std::string raw(width * static_cast<std::size_t>(head->length), '\0');
  const std::size_t start =
      head->state.ascii != 0 ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
  if (!copy_from(address_of(object) + start, raw.data(), raw.size())) {
    return std::nullopt;
  }
  std::string text;
  for (std::size_t at = 0; at < raw.size(); at += width) {
    std::uint32_t point = 0;
    std::memcpy(&point, &raw[at], width);
    append_utf8(text, point);
  }
  return text;
}

std::optional<std::string> bytes_at(const PyObject* object) {
  constexpr Py_ssize_t kLongest = 1 << 22;  // NOLINT(*-signed-bitwise)
  const auto head = value_at<PyVarObject>(address_of(object));
  if (!head || head->ob_base.ob_type != &PyBytes_Type || head->ob_size < 0 ||
      head->ob_size > kLongest) {
    return std::nullopt;
  }
  std::string bytes(static_cast<std::size_t>(head->ob_size), '\0');
  const Address start = address_of(object) + offsetof(PyBytesObject, ob_sval);
  return copy_from(start, bytes.data(), bytes.size()) ? std::optional(bytes) : std::nullopt;
}

struct Frame {
  Address code;
  Address previous;
  std::intptr_t offset;  // of its instruction, in bytes
};

// From 3.11 on, frames have no public struct. These are the places of three of their pointers.
#if PY_VERSION_HEX >= 0x030B0000
constexpr bool kIsLater = PY_VERSION_HEX >= 0x030C0000;
constexpr std::size_t kCode = kIsLater ? 0 : 4;
constexpr std::size_t kPrevious = kIsLater ? 1 : 6;
constexpr std::size_t kInstruction = 7;
using RawFrame = std::array<Address, kInstruction + 1>;

Frame frame_of(const RawFrame& raw) {
  const Address code = raw[kCode] & ~Address{3};  // 3.14 keeps flags in the lowest bits
  const Address first = code + offsetof(PyCodeObject, co_code_adaptive);
  return {code, raw[kPrevious], static_cast<std::intptr_t>(raw[kInstruction] - first)};
}
#else
using RawFrame = PyFrameObject;

Frame frame_of(const RawFrame& raw) {
  return {address_of(raw.f_code), address_of(raw.f_back), 2 * std::intptr_t{raw.f_lasti}};
}
#endif

Address innermost_frame(const PyThreadState& state) {
#if PY_VERSION_HEX >= 0x030D0000
  return address_of(state.current_frame);
#elif PY_VERSION_HEX >= 0x030B0000
  const auto frame = value_at<_PyCFrame>(address_of(state.cframe));
  return frame ? address_of(frame->current_frame) : 0;
#else
  return address_of(state.frame);
#endif
}

bool holds_gil([[maybe_unused]] const PyThreadState& state, [[maybe_unused]] Address address) {
#if PY_VERSION_HEX >= 0x030C0000
  return state._status.active != 0;
#else
  return address_of(_PyThreadState_UncheckedGet()) == address;  // whichever thread asks
#endif
}

// A thread's frames mostly follow each other in memory, so one copy serves many.
class FrameCopier {
 public:
  std::optional<Frame> at(Address address) {
    const Address page = address / kPage * kPage;
    RawFrame raw;
    if (address + sizeof(raw) > page + kPage) {
      return copy_from(address, &raw, sizeof(raw)) ? std::optional(frame_of(raw)) : std::nullopt;
    }
    if (page == 0 || (std::exchange(page_, page) != page && !copy_from(page, &bytes_, kPage))) {
      return std::nullopt;
    }
    std::memcpy(&raw, &bytes_.at(address - page), sizeof(raw));
    return frame_of(raw);
  }

 private:
  static constexpr std::size_t kPage = 4096;
  Address page_ = 0;
  std::array<char, kPage> bytes_{};
};

class PythonStacks final : public Stacks {
 public:
  explicit PythonStacks(std::vector<Folder> folders) : folders_(std::move(folders)) {
    std::stable_sort(folders_.begin(), folders_.end(),
                     [](auto& a, auto& b) { return a.prefix.size() > b.prefix.size(); });
  }

  std::optional<Position> position_of(ThreadId thread) override {
    // Another code object may come to lie at a known address. Lines are checked for that each time.
    if (constexpr unsigned kEvery = 4096; ++rounds_ % kEvery == 0 || codes_.size() > kEvery) {
      codes_.clear();
      states_.clear();
    }
    Position position{{}, Owner::kStandardLibrary, false};
    const auto sign = value_at<std::uint64_t>(address_of(thread.operator_sign));
    position.may_be_in_operator = !sign || (*sign & thread.operator_bits) != 0;
    FrameCopier frames;
    constexpr int kMostFrames = 2000;
    Address next = find_frame(thread, position.holds_gil);
    for (int depth = 0; next != 0 && depth < kMostFrames; ++depth) {
      const std::optional<Frame> frame = frames.at(next);
      if (!frame || !add_frame(*frame, position)) {
        return std::nullopt;
      }
      next = is_complete_ ? 0 : frame->previous;
      if (is_complete_ && !position.is_loading) {
        position.is_loading = is_called_by_loader(frames, frame->previous);
      }
    }
    return position.line.source.empty() ? std::nullopt : std::optional(position);
  }

  // Of the calling thread's innermost frame, whoever owns it.
  int own_line() {
    bool has_gil = false;
    const auto frame = FrameCopier().at(find_frame(this_thread_id(), has_gil));
    const auto object = frame ? value_at<PyCodeObject>(frame->code) : std::nullopt;
    const auto table = object && has_gil ? bytes_at(object->co_linetable) : std::nullopt;
    return table ? line_at(*table, object->co_firstlineno, frame->offset) : -1;
  }

 private:
  struct Code {
    std::array<const PyObject*, 3> parts{};  // by which it is known again
    int first_line = 0;
    Owner owner = Owner::kStandardLibrary;
    std::string file;
    std::string function;
    std::string table;
  };

  // Autograd's threads get a new state each time that they call Python.
  Address find_frame(ThreadId thread, bool& has_gil) {
    const auto frame_in = [&](const std::optional<PyThreadState>& state, Address address) {
      const bool is_it = state && state->thread_id == thread.handle;
      has_gil = is_it && holds_gil(*state, address);
      return is_it ? innermost_frame(*state) : 0;
    };
    Address& known = states_[thread.number];
    Address frame = frame_in(value_at<PyThreadState>(known), known);
    constexpr int kMostThreads = 4096;
    Address next = address_of(PyInterpreterState_ThreadHead(interpreter_));
    for (int count = 0; frame == 0 && next != 0 && count < kMostThreads; ++count) {
      const auto state = value_at<PyThreadState>(next);
      frame = frame_in(state, known = next);
      next = state ? address_of(state->next) : 0;
    }
    return frame;
  }

  bool is_called_by_loader(FrameCopier& frames, Address next) {
    constexpr int kMostFrames = 8;
    for (int depth = 0; depth < kMostFrames; ++depth) {
      const std::optional<Frame> frame = frames.at(next);
      const Code* code = frame ? known(frame->code) : nullptr;
      if (!frame || code == nullptr || code->owner == Owner::kDataLoader) {
        return code != nullptr;
      }
      next = frame->previous;
    }
    return false;
  }

  // Null if it cannot be read.
  Code* known(Address address) {
    const auto [entry, is_new] = codes_.try_emplace(address);
    if (is_new && !update(entry->second, address)) {
      codes_.erase(entry);
      return nullptr;
    }
    return &entry->second;
  }

  // False if the frame cannot be read.
  bool add_frame(const Frame& frame, Position& position) {
    wire::Line& line = position.line;
    const auto is_wanted = [&line](const Code& code) {
      return code.owner == Owner::kProgram ||
             (code.owner == Owner::kLibrary && line.source.empty());
    };
    Code* found = known(frame.code);
    if (found == nullptr || (is_wanted(*found) && !update(*found, frame.code))) {
      codes_.erase(frame.code);
      return false;
    }
    const Code& code = *found;
    position.is_loading = position.is_loading || code.owner == Owner::kDataLoader;
    position.innermost =
        position.innermost == Owner::kStandardLibrary ? code.owner : position.innermost;
    is_complete_ = code.owner == Owner::kProgram;
    if (!is_wanted(code)) {
      return true;
    }
    const int number = line_at(code.table, code.first_line, frame.offset);
    line.function = line.source.empty() ? code.function : line.function;
    (line.source.empty() ? line.source : line.caller) = code.file + ":" + std::to_string(number);
    return number > 0;
  }

  bool update(Code& code, Address address) {
    const auto head = value_at<PyObject>(address);
    if (head && head->ob_type != &PyCode_Type) {  // as in the frame with which C calls Python
      code = {};
      return true;
    }
    const auto object = value_at<PyCodeObject>(address);
    if (!object) {
      return false;
    }
    const std::array<const PyObject*, 3> parts{object->co_filename, object->co_name,
                                               object->co_linetable};
    if (parts == code.parts && object->co_firstlineno == code.first_line) {
      return true;
    }
    const auto path = text_at(parts[0]);
    const auto function = text_at(parts[1]);
    if (!path || !function) {
      return false;
    }
    code = {parts, object->co_firstlineno, Owner::kProgram, {}, *function, {}};
    name(*path, code);
    const auto table = code.owner <= Owner::kLibrary ? bytes_at(parts[2]) : "";
    code.table = table.value_or("");
    return table.has_value();
  }

  // No source may show where the machine keeps its files.
  void name(const std::string& path, Code& code) const {
    const auto starts_with = [&path](const std::string& start) {
      return path.rfind(start, 0) == 0;
    };
    const auto folder = std::find_if(folders_.begin(), folders_.end(),
                                     [&](const Folder& each) { return starts_with(each.prefix); });
    if (folder != folders_.end()) {
      code.owner = folder->owner;
      code.file = path.substr(folder->prefix.size());
    } else {
      code.file = starts_with("/") ? path.substr(path.rfind('/') + 1) : path;
    }
    // Generated code has a name in brackets. So has what is typed, or given to `python -c`.
    const bool is_typed = starts_with("<stdin") || starts_with("<ipython") ||
                          starts_with("<python-input") ||
                          (path == "<string>" && code.function.rfind("__", 0) != 0);
    const bool is_shim = path == "__init__";  // from 3.13 on, above a constructor
    if (is_shim || (folder == folders_.end() && starts_with("<") && !is_typed)) {
      code.owner = Owner::kStandardLibrary;
    }
  }

  std::vector<Folder> folders_;  // the longest first
  PyInterpreterState* interpreter_ = PyInterpreterState_Get();
  std::unordered_map<std::int32_t, Address> states_;
  std::unordered_map<Address, Code> codes_;
  unsigned rounds_ = 0;
  bool is_complete_ = false;  // the last frame was the program's own
};

}  // namespace

std::unique_ptr<Stacks> python_stacks(std::vector<Folder> folders) {
  auto stacks = std::make_unique<PythonStacks>(std::move(folders));
  PyFrameObject* frame = PyEval_GetFrame();
  const bool works = frame != nullptr && stacks->own_line() == PyFrame_GetLineNumber(frame);
  return works ? std::move(stacks) : nullptr;
}

}  // namespace torch_nvtx
