// The little that a warm call needs of Python: whether its state is unchanged, and the blocks' counters.
// No Python code runs for either. The functions are of the stable ABI, and are declared here to need no header.

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

extern "C" {
struct PythonObject;
int PyGILState_Ensure();
void PyGILState_Release(int);
void Py_IncRef(PythonObject*);
void Py_DecRef(PythonObject*);
void PyErr_Clear();
ssize_t PyTuple_Size(PythonObject*);
PythonObject* PyTuple_GetItem(PythonObject*, ssize_t);
PythonObject* PyObject_GetAttr(PythonObject*, PythonObject*);
int PyObject_RichCompareBool(PythonObject*, PythonObject*, int);
PythonObject* PyDict_GetItem(PythonObject*, PythonObject*);
int PyDict_SetItem(PythonObject*, PythonObject*, PythonObject*);
int PyDict_DelItem(PythonObject*, PythonObject*);
PythonObject* PyLong_FromLongLong(long long);
long long PyLong_AsLongLong(PythonObject*);
extern PythonObject _Py_NoneStruct;
}

namespace {
namespace python {

constexpr int EQUALS = 2;

struct Lock {
  const int state = PyGILState_Ensure();
  ~Lock() { PyGILState_Release(state); }
};

// An attribute of an object, or an item of a dictionary, and the value that it should have. A missing item is None.
struct Watch {
  PythonObject *holder, *name, *value;
  bool is_item;

  bool holds() const {
    PythonObject* found = is_item ? PyDict_GetItem(holder, name) : PyObject_GetAttr(holder, name);
    if (is_item) Py_IncRef(found = found ? found : &_Py_NoneStruct);
    const int same = found ? PyObject_RichCompareBool(found, value, EQUALS) : -1;
    Py_DecRef(found);
    if (same < 0) PyErr_Clear();
    return same > 0;
  }
};

// The interpreter's lock guards these, and must be held for the functions below.
int64_t epoch = 0;
auto& watches = *new std::vector<Watch>;
PythonObject *watched = nullptr, *counters = nullptr;  // what keeps the watches' objects alive, and a tuple

void assign(PythonObject*& place, PythonObject* value) {
  PythonObject* old = place;
  Py_IncRef(place = value);
  Py_DecRef(old);
}

bool is_in(int64_t wanted) {
  for (size_t i = 0; epoch == wanted && i < watches.size(); ++i)
    if (!watches[i].holds()) return false;
  return epoch == wanted;
}

void count(PythonObject* name, int step) {
  for (ssize_t i = 0; i < PyTuple_Size(counters); ++i) {
    PythonObject *counter = PyTuple_GetItem(counters, i), *before = PyDict_GetItem(counter, name);
    const long long total = (before ? PyLong_AsLongLong(before) : 0) + step;
    PythonObject* after = PyLong_FromLongLong(total);
    if (!after || (total > 0 ? PyDict_SetItem(counter, name, after) : PyDict_DelItem(counter, name))) PyErr_Clear();
    Py_DecRef(after);
  }
}

}  // namespace python
}  // namespace
