// What Python has said of earlier calls, and how to repeat one that it took.

#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <pthread.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "calls.h"

namespace {

// The driver's cuLaunchKernel. Python finds it, so that nothing here needs CUDA to build or to load.
using LaunchKernel = int (*)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned shared_bytes, void* stream, void** arguments, void** extra);

struct Launch {
  LaunchKernel start;
  void* function;
  unsigned grid[3], threads, shared_bytes;
  std::vector<int64_t> pointers;  // each is the number of an operand, after which come the result and the scratch
  std::vector<int64_t> numbers;

  bool run(c10::IntArrayRef addresses, void* stream) const {
    c10::SmallVector<int64_t, 64> values;  // the driver reads a narrower parameter from its value's first bytes
    for (const int64_t number : pointers) values.push_back(addresses[number] & -ALIGNMENT);
    values.append(numbers.begin(), numbers.end());
    c10::SmallVector<void*, 64> arguments;
    for (int64_t& value : values) arguments.push_back(&value);
    return !start(function, grid[0], grid[1], grid[2], threads, 1, 1, shared_bytes, stream, arguments.data(), nullptr);
  }
};

struct Record {
  enum Verdict { NONE, LEAVE, LEAVE_WHOLE, LAUNCH };  // torch's copies inside a call that is left whole stay its own

  Verdict verdict = NONE;
  int64_t epoch = 0;  // unless it is 0, the record holds only while Python's state is that of this epoch

  // Only for a launch. A record is found by a hash, and two calls with one hash must not share a kernel.
  std::vector<int64_t> key;
  std::vector<Launch> launches;
  int64_t scratch_bytes = 0;
  std::vector<int64_t> shape, strides;  // these four are of a new result
  at::ScalarType dtype = at::ScalarType::Undefined;
  int64_t version = 0;

  void keep_layout(const at::Tensor& result) {
    shape = result.sizes().vec(), strides = result.strides().vec(), dtype = result.scalar_type();
    version = result.is_inference() ? 0 : result._version();
  }

  // Gives an undefined tensor if it fails. Python then tries, and either succeeds or reports why not.
  at::Tensor run(const Call& call) const try {
    const c10::Device device = call.operands[0].tensor->device();
    const c10::DeviceGuard guard(device);
    at::Tensor result = call.out ? *call.out : allocate(shape, strides, dtype), scratch;
    c10::SmallVector<int64_t, 10> addresses;
    for (const auto& operand : call.operands) addresses.push_back(operand.address);
    addresses.push_back(reinterpret_cast<int64_t>(result.const_data_ptr()));
    if (scratch_bytes) {
      scratch = allocate({scratch_bytes}, {1}, at::kByte);
      addresses.push_back(reinterpret_cast<int64_t>(scratch.const_data_ptr()));
    }
    void* stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
    for (const Launch& launch : launches)
      if (!launch.run(addresses, stream)) return {};
    for (int64_t i = 0; i < version; ++i) result.unsafeGetTensorImpl()->bump_version();
    return result;
  } catch (const std::exception&) {
    return {};
  }

  // On the current GPU, as `empty_strided` does after its trip through the dispatcher.
  static at::Tensor allocate(c10::IntArrayRef shape, c10::IntArrayRef strides, at::ScalarType dtype) {
    c10::Allocator* allocator = at::detail::getCUDAHooks().getCUDADeviceAllocator();
    const c10::DispatchKeySet keys(c10::DispatchKey::CUDA);
    return at::detail::empty_strided_generic(shape, strides, allocator, keys, dtype);
  }
};

// By the hash of a call. The older of two halves is dropped when the newer is full, and a call in use moves over.
class Records {
 public:
  static constexpr size_t HALF = 4096;

  struct Entry {
    int64_t sightings = 0, generation = 0;
    std::shared_ptr<const Record> record;
  };

  static Records& all() {
    static Records* records = new Records;  // other threads may dispatch while the process ends
    return *records;
  }

  // Counts a call. Its entry has no record unless that is of the present generation.
  Entry see(uint64_t hash) {
    const std::lock_guard<std::mutex> lock(mutex);
    Entry& entry = entry_of(hash);
    if (entry.generation != generation) entry = {entry.sightings, generation, nullptr};
    ++entry.sightings;
    return entry;
  }

  void keep(uint64_t hash, int64_t of_generation, Record record) {
    const std::lock_guard<std::mutex> lock(mutex);
    Entry& entry = entry_of(hash);
    entry = {entry.sightings, of_generation, std::make_shared<const Record>(std::move(record))};
  }

  // How often each call was seen is kept.
  void forget() {
    const std::lock_guard<std::mutex> lock(mutex);
    ++generation;
  }

  size_t size() {
    const std::lock_guard<std::mutex> lock(mutex);
    return newer.size() + older.size();
  }

 private:
  Records() {
    const auto unlock = [] { all().mutex.unlock(); };
    pthread_atfork([] { all().mutex.lock(); }, unlock, unlock);
  }

  Entry& entry_of(uint64_t hash) {
    if (const auto found = newer.find(hash); found != newer.end()) return found->second;
    auto known = older.extract(hash);
    if (newer.size() == HALF) older = std::exchange(newer, {});
    return known ? newer.insert(std::move(known)).position->second : newer[hash];
  }

  std::mutex mutex;
  std::unordered_map<uint64_t, Entry> newer, older;
  int64_t generation = 0;
};

}  // namespace
