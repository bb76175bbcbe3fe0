// Holds SIGTERM back until a Python function has saved the recording, and then sends it again.
//
// A handler in Python would not do. The program would see it in signal.getsignal, and it would
// never run while the main thread hangs in a collective, so that the job could no longer be ended.
#include "python/termination.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

namespace py = pybind11;

namespace torch_nvtx {
namespace {

using std::chrono::seconds;

constexpr seconds kWaitForInterpreter{5};
// A handler of the program's may have a checkpoint to write before the job is killed. Saving goes
// on beside it.
constexpr seconds kWaitBeforeHandler{5};
constexpr seconds kWaitBeforeDeath{60};

std::atomic<pid_t> held_in{0};  // the process that holds the signal back; not its children
pid_t thread_runs_in = 0;
struct sigaction programs_action{};
sem_t arrived;
PyObject* save = nullptr;  // the GIL guards it

// A program that signals itself counts on the effect before its next statement.
void on_signal(int /*number*/, siginfo_t* info, void* /*context*/) {
  if (held_in == getpid() && info->si_pid != getpid()) {
    sem_post(&arrived);
  } else {
    sigaction(SIGTERM, &programs_action, nullptr);
    static_cast<void>(raise(SIGTERM));
  }
}

struct sigaction current_action() {
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  return action;
}

void step_aside() {
  held_in = 0;
  if (current_action().sa_sigaction == on_signal) {
    sigaction(SIGTERM, &programs_action, nullptr);
  }
}

void run_save(std::promise<void> began, std::promise<void> ended) {
  const PyGILState_STATE state = PyGILState_Ensure();
  began.set_value();
  if (PyObject* function = Py_XNewRef(save)) {
    Py_XDECREF(PyObject_CallNoArgs(function));
    Py_DECREF(function);
    PyErr_Clear();
  }
  ended.set_value();
  PyGILState_Release(state);
}

void save_in_time() {
  std::promise<void> began;
  std::promise<void> ended;
  const auto has_begun = began.get_future();
  const auto has_ended = ended.get_future();
  try {
    std::thread(run_save, std::move(began), std::move(ended)).detach();
  } catch (const std::system_error&) {
    return;
  }
  if (has_begun.wait_for(kWaitForInterpreter) == std::future_status::ready) {
    has_ended.wait_for(programs_action.sa_handler == SIG_DFL ? kWaitBeforeDeath
                                                             : kWaitBeforeHandler);
  }
}

void serve() {
  for (;;) {
    if (sem_wait(&arrived) == 0) {
      if (Py_IsInitialized() != 0) {
        save_in_time();
      }
      step_aside();
      while (sem_trywait(&arrived) == 0) {
      }
      kill(getpid(), SIGTERM);
    }
  }
}

// The thread blocks every signal, so that it takes none that is meant for the program.
void start_thread() {
  sem_init(&arrived, 0, 0);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const auto run = [](void*) -> void* {
    serve();
    return nullptr;
  };
  if (pthread_create(&thread, nullptr, run, nullptr) == 0) {
    pthread_detach(thread);
    thread_runs_in = getpid();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// Call it again after the program has set a handler. None lets the signal pass from now on.
void run_before_sigterm(const py::object& function) {
  Py_XDECREF(std::exchange(save, function.is_none() ? nullptr : function.inc_ref().ptr()));
  step_aside();
  if (save == nullptr || current_action().sa_handler == SIG_IGN) {
    return;
  }
  if (thread_runs_in != getpid()) {
    start_thread();
  }
  struct sigaction ours{};
  ours.sa_sigaction = on_signal;
  ours.sa_flags = SA_RESTART | SA_SIGINFO;
  held_in = thread_runs_in;
  sigaction(SIGTERM, &ours, &programs_action);
}

}  // namespace

void bind_termination(py::module_& core) { core.def("run_before_sigterm", &run_before_sigterm); }

}  // namespace torch_nvtx
