// Which values a dry card keeps: those of small tensors, and of integer and bool ones. All others are zeros.
#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

#include <algorithm>
#include <vector>

#include "card.h"

namespace kept {

using Tensors = std::vector<at::Tensor>;

constexpr size_t MOST_FLOAT_BYTES = 64 << 10, MOST_INTEGER_BYTES = 64 << 20;

inline bool is_integer(const at::Tensor& tensor) { return at::isIntegralType(tensor.scalar_type(), true); }
inline bool is_index(const at::Tensor& tensor) { return tensor.scalar_type() == at::kLong; }
inline size_t limit(const at::Tensor& tensor) { return is_integer(tensor) ? MOST_INTEGER_BYTES : MOST_FLOAT_BYTES; }
inline bool has_values(const at::Tensor& tensor) { return tensor.storage().nbytes() <= limit(tensor); }

// Unlike `has_values`, this holds for a small view of a large tensor too.
inline bool is_cheap(const at::Tensor& tensor) { return tensor.nbytes() <= limit(tensor); }

inline void collect(const c10::IValue& value, Tensors& found) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) collect(item, found);
  } else if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && tensor.is_cuda() && tensor.has_storage() && !tensor.is_nested()) found.push_back(tensor);
  }
}

// The dense CUDA tensors among these values, and in their lists.
inline Tensors tensors_in(c10::ArrayRef<c10::IValue> values) {
  Tensors found;
  for (const c10::IValue& value : values) collect(value, found);
  return found;
}

// An operator's call, once its host code has run.
class Call {
 public:
  Call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> results)
      : written(tensors_in(results)) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& declared = schema.arguments()[i];
      if (!declared.is_out()) collect(arguments[i], read);
      if (declared.alias_info() && declared.alias_info()->isWrite()) collect(arguments[i], written);
    }
  }

  // A comparison or a cast to integers is worked out even from the zeros of large floats.
  bool is_computed() const {
    using std::ranges::all_of;
    if (picks_indices()) return true;
    if (written.empty() || !all_of(written, has_values)) return false;
    return all_of(read, is_cheap) || (all_of(written, is_integer) && all_of(read, is_moderate));
  }

  // As `topk` and `argmax` do. From zeros they would send every token to one expert, so they get random numbers.
  bool picks_indices() const {
    const auto is_kept_index = [](const at::Tensor& tensor) { return is_index(tensor) && has_values(tensor); };
    const auto is_large_float = [](const at::Tensor& tensor) { return !is_integer(tensor) && !is_cheap(tensor); };
    return std::ranges::any_of(written, is_kept_index) && std::ranges::any_of(read, is_large_float) &&
           std::ranges::all_of(read, is_moderate);
  }

  // Zeroes what the call wrote and nobody computed. A kept tensor that it would change in place stays as it is.
  card::Work zeroing(bool was_computed) const {
    std::vector<std::pair<const void*, size_t>> spans;
    for (const at::Tensor& tensor : written) {
      const auto shares = [&](const at::Tensor& other) { return other.is_alias_of(tensor); };
      if (!has_values(tensor)) {
        spans.emplace_back(tensor.storage().data(), tensor.storage().nbytes());
      } else if (!was_computed && tensor.is_non_overlapping_and_dense() && std::ranges::none_of(read, shares)) {
        spans.emplace_back(tensor.const_data_ptr(), tensor.nbytes());
      }
    }
    return [spans] {
      for (const auto& [start, size] : spans) card::zero(start, size);
    };
  }

  c10::DeviceIndex device() const { return written.empty() ? -1 : written[0].get_device(); }

 private:
  static bool is_moderate(const at::Tensor& tensor) { return tensor.nbytes() <= MOST_INTEGER_BYTES; }

  Tensors read, written;
};

}  // namespace kept
