// Gives torch's own CUDA operators their values. Checked on torch 2.11 and 2.16.
//
// Each keeps its real host code, so checks, strides, allocations and inner calls are CUDA's. If that code launched a
// kernel, which the card skips, the operator's CPU kernel follows it in the stream and works on the same bytes.
// A dry card does so only for the calls that kept.h names.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "card.h"
#include "kept.h"

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using card::debt;

// CPU calls inside skip autograd, modes, the profiler and whatever stands at BackendSelect.
struct Unseen {
  c10::impl::ForceDispatchKeyGuard keys{DispatchKeySet(DispatchKey::CPU),
                                        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::default_excluded_set};
  at::DisableRecordFunctionGuard profiler;
  c10::AutoGradMode gradients{false};
};

// The same arguments for the CPU. Like a kernel's pointers, the tensors do not keep the device's memory alive.
class Aliases {
 public:
  c10::Stack of_each(c10::ArrayRef<IValue> values) {
    const Unseen unseen;
    c10::Stack stack;
    for (const IValue& value : values) stack.push_back(of(value));
    return stack;
  }

  c10::DeviceIndex device = -1;  // of the first CUDA tensor

 private:
  IValue of(const IValue& value) {
    if (value.isTensor()) return of(value.toTensor());
    if (value.isDevice()) return at::Device(at::kCPU);
    if (value.isGenerator()) return IValue();
    if (!value.isList()) return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue& item : value.toListRef()) list.push_back(of(item));
    return list;
  }

  at::Tensor of(const at::Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    if (!tensor.is_cuda()) return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
    if (device < 0) device = tensor.get_device();
    at::Tensor& alias = made[tensor.unsafeGetTensorImpl()];
    if (alias.defined()) return alias;
    const auto options = at::TensorOptions().dtype(tensor.dtype());
    alias = tensor.numel()
                ? at::from_blob(card::on_host(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(), options)
                : at::empty_strided(tensor.sizes(), tensor.strides(), options);
    alias._set_conj(tensor.is_conj());
    alias._set_neg(tensor.is_neg());
    return alias;
  }

  std::unordered_map<c10::TensorImpl*, at::Tensor> made;
};

// From the state of the CUDA generator that the host code has just advanced, so that a seed repeats its values.
// torch hides that state during a capture.
uint64_t seed_of(c10::ArrayRef<IValue> arguments, c10::DeviceIndex device) {
  static std::atomic<uint64_t> captured;
  cudaStreamCaptureStatus status;
  C10_CUDA_CHECK(cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(device), &status));
  if (status != cudaStreamCaptureStatusNone) return c10::get_hash(++captured, device);
  const auto given = std::ranges::find_if(arguments, &IValue::isGenerator);
  const at::Generator generator = given != arguments.end()
                                      ? given->toGenerator()
                                      : at::globalContext().defaultGenerator(at::Device(at::kCUDA, device));
  return c10::get_hash(generator.current_seed(), generator.get_offset());
}

// For an operator that takes no generator. Inside, the CPU's default one has this seed; its state comes back afterwards.
class Seeded {
 public:
  explicit Seeded(uint64_t seed) { generator.set_current_seed(seed); }
  ~Seeded() { generator.set_state(state); }

 private:
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = generator.get_state();
};

void fill(const IValue& result, const IValue& computed) {
  if (result.isTensorList()) {
    for (size_t i = 0; i < result.toListRef().size(); ++i) fill(result.toListRef()[i], computed.toListRef()[i]);
  }
  if (!result.isTensor() || !result.toTensor().defined() || !computed.toTensor().defined()) return;
  const at::Tensor &to = result.toTensor(), &from = computed.toTensor();
  if (to.numel() == from.numel() && to.const_data_ptr() != from.const_data_ptr()) to.copy_(from.reshape(to.sizes()));
}

// CUDA's kernels take 16-bit floats beside float32 in more ways than the CPU's do, so those are widened.
void match_precisions(const c10::FunctionSchema& schema, c10::Stack& stack) {
  const auto has = [](const IValue& value, auto... types) {
    return value.isTensor() && value.toTensor().defined() && ((value.toTensor().scalar_type() == types) || ...);
  };
  const auto half_to_float = schema.argumentIndexWithName("half_to_float");
  const auto input_dtype = schema.argumentIndexWithName("input_dtype");
  const bool has_statistics = schema.name().ends_with("norm_backward");
  const bool is_mixed = std::ranges::any_of(stack, [&](const IValue& value) { return has(value, at::kFloat); });
  if (!(half_to_float && stack[*half_to_float].toBool()) && !((input_dtype || has_statistics) && is_mixed)) return;
  if (half_to_float) stack[*half_to_float] = false;
  if (input_dtype) stack[*input_dtype] = at::kFloat;
  for (IValue& value : stack) {
    if (has(value, at::kHalf, at::kBFloat16)) value = value.toTensor().to(at::kFloat);
  }
}

void randomise_large_floats(c10::Stack& stack, const at::Generator& generator) {
  for (IValue& value : stack) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor tensor = value.toTensor();
    if (!tensor.is_floating_point() || kept::is_cheap(tensor)) continue;
    value = tensor.new_empty(tensor.sizes()).uniform_(0, 1, generator);
  }
}

// The work that stands for an operator's kernels. The host code has checked all but the data, which a kernel asserts.
struct Computation {
  c10::OperatorHandle op;
  c10::Stack arguments, results;
  std::shared_ptr<uint64_t> seed;  // null unless the operator is random; each replay of a graph takes the next
  bool picks_indices = false;

  void operator()() const try {
    const Unseen unseen;
    std::optional<Seeded> seeded;
    c10::Stack stack = arguments;
    if (seed) {
      const at::Generator generator = at::detail::createCPUGenerator(*seed);
      if (picks_indices) randomise_large_floats(stack, generator);
      if (const auto place = op.schema().argumentIndexWithName("generator")) {
        stack[*place] = generator;
      } else if (op.hasTag(at::Tag::nondeterministic_seeded)) {
        seeded.emplace(*seed);
      }
      ++*seed;
    }
    match_precisions(op.schema(), stack);
    op.callBoxed(stack);
    for (size_t i = 0; i < results.size(); ++i) fill(results[i], stack[i]);
  } catch (const c10::Error& error) {
    if (card::is_dry()) return;  // the zeros that stand for large tensors may be at fault
    card::crash(cudaErrorAssert, (op.schema().name() + ": " + error.what_without_backtrace()).c_str());
  }
};

// For an operator whose host code reads back what its kernels found, as `nonzero` does. It runs on the CPU alone.
c10::Stack run_on_cpu(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  const auto& declared = op.schema().arguments();
  Aliases aliases;
  c10::Stack stack = aliases.of_each(arguments);
  const c10::cuda::CUDAGuard guard(aliases.device);
  c10::cuda::stream_synchronize(c10::cuda::getCurrentCUDAStream());
  {
    const Unseen unseen;
    for (size_t i = 0; i < declared.size(); ++i) {
      if (declared[i].is_out()) stack[i] = stack[i].toTensor().new_empty({0});  // an alias cannot be resized
    }
    const c10::Stack held = stack;  // torch 2.11 drops several outs from the stack before it returns them
    op.callBoxed(stack);
  }
  for (size_t i = 0; i < stack.size(); ++i) {
    if (!stack[i].isTensor()) continue;
    const at::Tensor computed = stack[i].toTensor();
    const c10::AliasInfo* alias = op.schema().returns()[i].alias_info();
    const auto written = std::ranges::find_if(declared, [&](const c10::Argument& argument) {
      return alias && argument.alias_info() && *argument.alias_info() == *alias;
    });
    if (written == declared.end()) {
      stack[i] = computed.to(guard.current_device());
      continue;
    }
    stack[i] = arguments[written - declared.begin()];
    if (written->is_out()) stack[i].toTensor().resize_(computed.sizes()).copy_(computed);
  }
  return stack;
}

void enqueue_on(c10::DeviceIndex device, card::Work work) {
  const c10::cuda::CUDAGuard guard(device);
  C10_CUDA_CHECK(card::enqueue(c10::cuda::getCurrentCUDAStream(), std::move(work)));
}

void compute(const c10::OperatorHandle& op, const c10::Stack& arguments, c10::ArrayRef<IValue> results,
             bool picks_indices) {
  Aliases aliases;
  const c10::Stack on_cpu = aliases.of_each(results);
  Computation computation{op, aliases.of_each(arguments), on_cpu, nullptr, picks_indices};
  if (picks_indices || op.hasTag(at::Tag::nondeterministic_seeded)) {
    computation.seed = std::make_shared<uint64_t>(seed_of(arguments, aliases.device));
  }
  enqueue_on(aliases.device, std::move(computation));
}

class WithValues final : public c10::OperatorKernel {
 public:
  explicit WithValues(const c10::OperatorHandle& op) : real(op.getComputedKernelForDispatchKey(DispatchKey::CUDA)) {}

  // While an outer operator owes values, an inner one would read rubbish, and the outer one computes everything anyway.
  // So the debt falls to the first operator that incurs it and has a CPU kernel.
  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
    const size_t count = op.schema().arguments().size(), below = stack->size() - count;
    const auto leave = c10::make_scope_exit([was_large = debt.is_large] { debt.is_large = was_large; });
    debt.is_large =
        card::is_dry() && !std::ranges::all_of(kept::tensors_in(torch::jit::last(*stack, count)), kept::has_values);
    const bool pays = !debt.skipped && (!debt.depth || op.hasComputedKernelForDispatchKey(DispatchKey::CPU));
    if (!pays) return real.callBoxed(op, keys, stack);
    const c10::Stack arguments = torch::jit::last(*stack, count).vec();
    const card::Debt incurred = run_host_code(op, keys, stack);
    if (!incurred.skipped) return;
    const bool has_cpu_kernel = op.hasComputedKernelForDispatchKey(DispatchKey::CPU);
    TORCH_CHECK_NOT_IMPLEMENTED(has_cpu_kernel || (card::is_dry() && !incurred.was_demanded),
                                "the emulated card cannot run ", op.operator_name(),
                                ", which has no CPU kernel to give it values");
    if (incurred.was_demanded) {
      stack->resize(below);
      std::ranges::move(run_on_cpu(op, arguments), std::back_inserter(*stack));
      return;
    }
    const auto results = torch::jit::last(*stack, op.schema().returns().size());
    if (!card::is_dry()) return compute(op, arguments, results, false);
    const kept::Call call(op.schema(), arguments, results);
    const bool is_computed = has_cpu_kernel && call.is_computed();
    if (is_computed) compute(op, arguments, results, call.picks_indices());
    if (call.device() >= 0) enqueue_on(call.device(), call.zeroing(is_computed));
  }

 private:
  card::Debt run_host_code(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) const {
    const auto leave = c10::make_scope_exit([before = debt] { debt = before; });
    ++debt.depth;
    try {
      real.callBoxed(op, keys, stack);
    } catch (const std::exception&) {
      if (!debt.was_demanded) throw;
      cudaGetLastError();
    }
    return debt;
  }

  const c10::SafeKernelFunction real;
};

struct Quiet final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

bool may_launch(const c10::OperatorHandle& op) {
  const auto& returns = op.schema().returns();
  const bool is_view = !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
  return !is_view && (op.hasKernelForDispatchKey(DispatchKey::CUDA) ||
                      op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd));
}

}  // namespace

extern "C" void card_wrap_operators() {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  Quiet quiet;  // torch warns of each kernel that is replaced
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  for (const auto& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.getNamespace() == "aten" && may_launch(*op)) {
      auto wrapped = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<WithValues>(*op));
      library->impl(toString(name).c_str(), std::move(wrapped));
    }
  }
}
