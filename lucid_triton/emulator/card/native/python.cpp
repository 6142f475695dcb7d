// The card's calls into Python. It is loaded into other programs too, where these weak symbols are null.
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

#include "card.h"

extern "C" {
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] int PyGILState_Check();
[[gnu::weak]] void* PyEval_SaveThread();
[[gnu::weak]] void PyEval_RestoreThread(void* state);
[[gnu::weak]] void* PyImport_GetModuleDict();
[[gnu::weak]] void* PyDict_New();
[[gnu::weak]] void* PyDict_GetItemString(void* dictionary, const char* key);
[[gnu::weak]] void* PyRun_StringFlags(const char* text, int start, void* globals, void* locals, void* flags);
[[gnu::weak]] void PyErr_Print();
}

namespace {

constexpr int PY_FILE_INPUT = 257;

bool holds_interpreter_lock() { return Py_IsInitialized && Py_IsInitialized() && PyGILState_Check(); }

}  // namespace

// torch counts the devices as it starts CUDA. Unlike a hook on Python's path, this works however Python was started.
void card::attach_to_torch() {
  static bool attached = false;  // guarded by the interpreter's lock
  const char* script = getenv("LUCID_TRITON_CARD_STARTUP");
  if (!script || !holds_interpreter_lock() || attached) return;
  if (!PyDict_GetItemString(PyImport_GetModuleDict(), "torch.cuda")) return;
  attached = true;
  std::ifstream file(script);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  void* globals = PyDict_New();
  if (!PyRun_StringFlags(text.c_str(), PY_FILE_INPUT, globals, globals, nullptr)) PyErr_Print();
}

// For a wait on a thread that may be running a kernel, which takes Python.
void card::without_interpreter_lock(const Work& wait) {
  void* state = holds_interpreter_lock() ? PyEval_SaveThread() : nullptr;
  wait();
  if (state) PyEval_RestoreThread(state);
}
