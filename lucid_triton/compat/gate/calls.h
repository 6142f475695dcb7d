// A call as the gate knows it again: everything about it but its tensors' addresses and values.

#pragma once

#include <ATen/core/grad_mode.h>
#include <c10/core/impl/COW.h>

#include <cstring>

#include "sizes.h"

namespace {

constexpr int64_t ALIGNMENT = 16;  // as in runtime/launch.py

struct Call {
  struct Operand {
    const at::Tensor* tensor;
    int64_t address, end;
  };

  c10::SmallVector<int64_t, 96> key;
  c10::SmallVector<Operand, 8> operands;  // the tensors among the arguments, in order
  const at::Tensor* out = nullptr;        // the one that it writes, if it makes no new one

  // False for a call that Python must look at each time.
  bool read(const c10::FunctionSchema& schema, Arguments arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!add(arguments[i])) return false;
      const auto* alias = schema.arguments()[i].alias_info();
      if (alias && alias->isWrite()) out = &arguments[i].toTensor();
    }
    return !out || !overlaps_out();
  }

  uint64_t hash() const {
    uint64_t total = 0;
    for (const uint64_t word : key) total = ((total ^ total >> 29) + word) * 0x9e3779b97f4a7c15;
    return total;
  }

 private:
  bool add(const c10::IValue& value) {
    if (value.isTensor()) return add(value.toTensor());
    if (value.isList()) {
      key.append({'l', int64_t(value.toListRef().size())});
      for (const auto& each : value.toListRef())
        if (!add(each)) return false;
    } else if (value.isString()) {
      const auto text = value.toStringView();
      key.append({'s', int64_t(text.size())});
      key.append(text.begin(), text.end());
    } else if (value.isDouble()) {
      const double number = value.toDouble();
      key.append({'d', 0});
      std::memcpy(&key.back(), &number, sizeof number);
    } else if (value.isInt()) {
      key.append({'i', value.toInt()});
    } else if (value.isBool()) {
      key.append({'b', value.toBool()});
    } else if (value.isNone()) {
      key.push_back('n');
    } else {
      return false;
    }
    return true;
  }

  // The dispatch keys show a tensor that is named, conjugate, negative or lazy zeros.
  bool add(const at::Tensor& tensor) {
    if (!tensor.defined() || !tensor.has_storage() || tensor._fw_grad(0).defined()) return false;
    const c10::Storage& storage = tensor.storage();
    if (c10::impl::cow::is_cow_data_ptr(storage.data_ptr())) return false;
    const auto shape = tensor.sizes(), strides = tensor.strides();
    const int64_t itemsize = tensor.itemsize(), offset = tensor.storage_offset() * itemsize;
    int64_t reach = itemsize;
    for (size_t axis = 0; axis < shape.size(); ++axis) reach += (shape[axis] - 1) * strides[axis] * itemsize;
    if (!tensor.numel()) reach = 0;
    if (reach && int64_t(storage.nbytes()) < offset + reach) return false;  // it was freed or shrunk
    const int64_t address = reach ? reinterpret_cast<int64_t>(storage.data()) + offset : 0;
    const int64_t gradient = tensor.requires_grad() ? 1 + at::GradMode::is_enabled() : 0;
    key.append({'t', int64_t(tensor.key_set().raw_repr()), int64_t(tensor.scalar_type()), tensor.device().index(),
                address % ALIGNMENT, gradient, int64_t(shape.size())});
    key.append(shape.begin(), shape.end());
    key.append(strides.begin(), strides.end());
    operands.push_back({&tensor, address, address + reach});
    return true;
  }

  bool overlaps_out() const {
    for (const Operand& written : operands)
      for (const Operand& read : operands)
        if (written.tensor == out && read.tensor != out && written.address < read.end && read.address < written.end)
          return true;
    return false;
  }
};

}  // namespace
