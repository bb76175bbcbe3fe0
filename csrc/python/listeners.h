// Python functions that the session wants called when Python code closes a range. The GIL guards
// them, and they raise nothing but KeyboardInterrupt and the like.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>

#include "nvtx/budget.h"
#include "nvtx/range_stack.h"

namespace torch_nvtx {

// Set while a step waits for the script's own ranges to close.
inline PyObject* close_listener = nullptr;

// Gets the message of a range that may have been open while another asyncio task ran.
inline PyObject* task_switch_listener = nullptr;

// Told that the recording has passed one of its limits.
inline PyObject* limit_listener = nullptr;

inline void notify_of_limit() {
  if (budget.take_news() && limit_listener != nullptr) {
    pybind11::reinterpret_borrow<pybind11::object>(limit_listener)();
  }
}

// The serial of the last range that this thread opened before it last switched tasks. Call it just
// before a range opens too, so that the range is known to be newer than the switch.
//
// Each step of a task runs in the task's own contextvars.Context, and Python counts those changes.
inline std::uint64_t last_serial_before_switch(const RangeStack& stack) {
  struct Seen {
    std::uint64_t switches;
    std::uint64_t serial;
  };
  thread_local Seen seen{};
  if (task_switch_listener == nullptr) {
    return 0;
  }
  if (const std::uint64_t switches = PyThreadState_Get()->context_ver; switches != seen.switches) {
    seen = {switches, stack.last_serial()};
  }
  return seen.serial;
}

// Closes a range by calling `close`, and tells the listeners.
template <typename Function>
void close_and_notify(const RangeStack& stack, Token token, Function close) {
  const OpenRange* range =
      token.serial <= last_serial_before_switch(stack) ? stack.find(token) : nullptr;
  const LabelRef switched = range != nullptr && range->label ? range->label->share() : nullptr;
  close();
  if (switched && wire::is_programs(switched->style().meaning)) {
    const pybind11::bytes message(switched->style().message);
    pybind11::reinterpret_borrow<pybind11::object>(task_switch_listener)(message);
  }
  if (close_listener != nullptr) {
    pybind11::reinterpret_borrow<pybind11::object>(close_listener)();
  }
  notify_of_limit();
}

}  // namespace torch_nvtx
