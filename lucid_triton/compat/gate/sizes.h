// How many bytes a call moves. These are the rules of aten/sizes.py, which a small call must not go to Python for.

#pragma once

#include <ATen/Context.h>
#include <ATen/core/ivalue.h>

#include <limits>

namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

enum Size { FIRST, PIECES, PADDED, SHAPED, RESIZED, TILED, REPEATED, BORDERS, WINDOWS };  // numbered as there

constexpr double NEVER = std::numeric_limits<double>::infinity(), ALWAYS = std::numeric_limits<double>::max();

double bytes_of(const at::Tensor& tensor) {
  return tensor.defined() ? double(tensor.numel()) * tensor.itemsize() : 0;
}

double bytes_repeated(const at::Tensor& tensor, Arguments arguments) {
  if (arguments[1].isInt()) return bytes_of(tensor) * arguments[1].toInt();
  if (!arguments[3].isInt() || !tensor.numel()) return bytes_of(tensor);
  const int64_t rank = tensor.dim(), axis = arguments[2].isInt() ? arguments[2].toInt() : rank;
  return bytes_of(tensor) / (-rank <= axis && axis < rank ? tensor.size(axis) : tensor.numel()) * arguments[3].toInt();
}

double bytes_in_windows(const at::Tensor& tensor, Arguments kernel, Arguments stride) {
  double total = bytes_of(tensor), hops = 1;
  for (const auto& number : kernel) total *= number.toInt();
  for (const auto& number : stride) hops *= number.toInt();
  return hops > 1 ? total / hops : total;
}

double bytes_joined(Arguments pieces) {
  double total = 0;
  for (const auto& piece : pieces) total += bytes_of(piece.toTensor());
  return total;
}

// Whether the call is, or will need, a gradient that torch refuses to run in deterministic mode.
bool sums_borders(Size size, Arguments arguments) {
  if (size != PADDED || arguments.size() < 3 || !arguments[2].isString()) return size == BORDERS;
  const auto mode = arguments[2].toStringView();
  return (mode == "reflect" || mode == "replicate") && arguments[0].toTensor().requires_grad();
}

double bytes_moved(Size size, Arguments arguments) {
  if (size == PIECES) return bytes_joined(arguments[0].toListRef());
  const at::Tensor& first = arguments[0].toTensor();
  if (!first.defined()) return 0;
  if (at::globalContext().deterministicAlgorithms() && sums_borders(size, arguments)) return ALWAYS;
  if (size == FIRST || size == BORDERS) return bytes_of(first);
  if (size == REPEATED) return bytes_repeated(first, arguments);
  if (!arguments[1].isIntList()) return 0;
  const auto numbers = arguments[1].toListRef();
  if (size == WINDOWS) return bytes_in_windows(first, numbers, arguments[4].toListRef());
  const size_t rank = first.dim(), count = numbers.size();
  double total = size == TILED ? bytes_of(first) : first.itemsize();
  if (size == PADDED) {
    for (size_t i = 0; i < rank; ++i) {
      const double added = 2 * i + 1 < count ? double(numbers[2 * i].toInt()) + numbers[2 * i + 1].toInt() : 0;
      total *= first.size(rank - 1 - i) + added;
    }
    return total;
  }
  for (const auto& number : numbers) total *= number.toInt();
  for (size_t axis = 0; size == RESIZED && axis + count < rank; ++axis) total *= first.size(axis);
  return total;
}

}  // namespace
