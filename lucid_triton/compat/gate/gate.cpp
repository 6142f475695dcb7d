// Stands in front of accelerate's Python kernels. It passes small calls to torch, and sends Python each other call that
// it does not know. Python may answer with a record, by which the gate leaves or launches that call from then on.
// Python makes every decision, and works without the gate too.

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <map>
#include <set>

#include "python.h"
#include "records.h"

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

struct Operator {
  Size size;
  PythonObject* name = nullptr;  // that it is counted by
  std::atomic<bool> is_skipped{false};
  std::set<std::string> guarded_keys;
};

auto& operators = *new std::map<std::string, Operator>;
std::atomic<double> cpu_min_bytes{NEVER}, cuda_min_bytes{NEVER};
std::atomic<double> at_once_bytes{0};  // a smaller call is first left to torch this many times:
std::atomic<int64_t> waits{0};

thread_local bool is_leaving_whole = false;
thread_local Record* answer = nullptr;  // what Python says of the call that this thread has sent it

template <typename T>
struct Setting {
  Setting(T& place, T value) : place(place), before(std::exchange(place, value)) {}
  ~Setting() { place = before; }

  T& place;
  const T before;
};

// The limit for dense tensors that nothing below the gate intercepts. No other call is taken.
double min_bytes(DispatchKeySet below) {
  const DispatchKeySet device = below.remove(DispatchKey::ADInplaceOrView).remove(DispatchKey::BackendSelect);
  if (device == DispatchKeySet(DispatchKey::CUDA)) return cuda_min_bytes;
  return device == DispatchKeySet(DispatchKey::CPU) ? cpu_min_bytes.load() : NEVER;
}

struct Gate final : c10::OperatorKernel {
  Gate(DispatchKey key, DispatchKey python, const Operator& of)
      : at_autograd(key != DispatchKey::BackendSelect), python(python), of(of) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
    const DispatchKey here = at_autograd ? DispatchKey::AutogradOther : DispatchKey::BackendSelect;
    const DispatchKeySet below = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, here);
    const auto by_torch = [&] { op.redispatchBoxed(at_autograd ? below.add(here) : below, stack); };  // as in Routes
    const auto by_torch_whole = [&] {
      const Setting<bool> leaving(is_leaving_whole, true);
      by_torch();
    };
    const auto by_python = [&](Record* record) {
      const Setting<Record*> asking(answer, record);
      op.redispatchBoxed(below.add(python), stack);
    };

    const double least = min_bytes(below);
    if (least == NEVER || is_leaving_whole) return by_torch();
    if (of.is_skipped) return by_torch_whole();
    const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const double bytes = bytes_moved(of.size, arguments);
    if (bytes < least) return by_torch();

    Call call;
    call.key.append({reinterpret_cast<int64_t>(this), modes()});
    if (!call.read(op.schema(), arguments)) return bytes < at_once_bytes ? by_torch() : by_python(nullptr);
    const uint64_t hash = call.hash();
    const auto [sightings, generation, known] = Records::all().see(hash);
    if (bytes < at_once_bytes && sightings <= waits) return by_torch();

    if (known && known->verdict == Record::LAUNCH) {
      if (launched(*known, call, arguments.size(), *stack)) return;
    } else if (known && (!known->epoch || holds(*known, 0))) {
      return known->verdict == Record::LEAVE ? by_torch() : by_torch_whole();
    }
    Record record;
    by_python(&record);
    if (record.verdict == Record::LAUNCH) {
      record.key.assign(call.key.begin(), call.key.end());
      if (!call.out) record.keep_layout(stack->back().toTensor());
    }
    if (record.verdict != Record::NONE) Records::all().keep(hash, generation, std::move(record));
  }

  bool launched(const Record& record, const Call& call, size_t argument_count, c10::Stack& stack) const {
    if (!std::equal(call.key.begin(), call.key.end(), record.key.begin(), record.key.end())) return false;
    if (!holds(record, 1)) return false;
    at::Tensor result = record.run(call);
    if (!result.defined()) {
      const python::Lock lock;
      python::count(of.name, -1);
      return false;
    }
    torch::jit::drop(stack, argument_count);
    stack.emplace_back(std::move(result));
    return true;
  }

  // Taking Python's lock is a tenth of a call's cost, so the launch is counted in the same visit.
  bool holds(const Record& record, int launches) const {
    const python::Lock lock;
    if (!python::is_in(record.epoch)) return false;
    if (launches) python::count(of.name, launches);
    return true;
  }

  // Those of torch that Python's answer depends on.
  static int64_t modes() {
    const DispatchKeySet off = c10::impl::tls_local_dispatch_key_set().excluded_;
    return at::globalContext().deterministicAlgorithms() | off.has(DispatchKey::AutocastCUDA) << 1 |
           off.has(DispatchKey::AutocastCPU) << 2;
  }

  const bool at_autograd;
  const DispatchKey python;
  const Operator& of;
};

}  // namespace

// Python holds its lock when it calls these.
extern "C" {

// The Python object that owns the kernels behind the gate. It is kept here, where a second import can find it.
void* owner = nullptr;

bool guards(const char* name, const char* key) {
  return operators[name].guarded_keys.count(key);
}

// The library is never destroyed, because torch cannot remove a kernel safely while other threads dispatch.
void guard(const char* name, const char* key_name, const char* python_key, int size, PythonObject* counted_as) {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  Operator& of = operators[name];
  if (!of.guarded_keys.insert(key_name).second) return;
  of.size = Size(size);
  if (!of.name) python::assign(of.name, counted_as);
  const DispatchKey key = c10::parseDispatchKey(key_name);
  auto gate = std::make_unique<Gate>(key, c10::parseDispatchKey(python_key), of);
  library->impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(gate))));
}

void set_limits(double cpu, double cuda, PythonObject* counters) {
  python::assign(python::counters, counters);
  cpu_min_bytes = cpu;
  cuda_min_bytes = cuda;
}

void set_waits(double bytes, int64_t count) {
  at_once_bytes = bytes;
  waits = count;
}

void set_skipped(const char* name, bool is_skipped) {
  operators[name].is_skipped = is_skipped;
}

void forget() {
  Records::all().forget();
}

size_t calls_kept() {
  return Records::all().size();
}

// Takes a tuple of watches, each a tuple. Other watches than the last begin a new epoch.
int64_t epoch_of(PythonObject* watches) {
  if (python::watched && PyObject_RichCompareBool(watches, python::watched, python::EQUALS) > 0) return python::epoch;
  python::watches.clear();
  for (ssize_t i = 0; i < PyTuple_Size(watches); ++i) {
    const auto field = [&](int place) { return PyTuple_GetItem(PyTuple_GetItem(watches, i), place); };
    python::watches.push_back({field(0), field(1), field(2), PyLong_AsLongLong(field(3)) != 0});
  }
  const int64_t epoch = ++python::epoch;
  python::assign(python::watched, watches);
  return epoch;
}

bool is_asking() {
  return answer;
}

void add_launch(LaunchKernel start, void* function, unsigned x, unsigned y, unsigned z, unsigned threads,
                unsigned shared_bytes, const int64_t* values, size_t pointer_count, size_t count) {
  const int64_t* numbers = values + pointer_count;
  answer->launches.push_back(
      {start, function, {x, y, z}, threads, shared_bytes, {values, numbers}, {numbers, values + count}});
}

void set_verdict(int verdict, int64_t epoch, int64_t scratch_bytes) {
  answer->verdict = Record::Verdict(verdict);
  answer->epoch = epoch;
  answer->scratch_bytes = scratch_bytes;
}

}  // extern "C"
