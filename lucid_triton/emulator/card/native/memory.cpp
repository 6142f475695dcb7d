// Device memory. Its addresses fault on the host, as a card's do; the bytes lie at a fixed distance from them.
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "card.h"

using namespace card;

namespace {

constexpr size_t ARENA = 8ull << 40, ALIGNMENT = 2 << 20;
constexpr size_t MOST_POISONED = 32 << 20;  // larger allocations stay untouched, and so take no memory until written
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, PINNED = -1;

struct Allocation {
  const char* start = nullptr;
  size_t size = 0;
  int device = PINNED;
};

std::mutex lock;
auto& allocations = *new std::map<const void*, Allocation>;  // never destroyed, as torch frees memory during exit
size_t used[MOST_DEVICES], handed_out;

// Its first half has the devices' addresses, and its second half their bytes.
char* arena() {
  static char* const start = static_cast<char*>(mmap(nullptr, 2 * ARENA + ALIGNMENT, PROT_NONE, RESERVED, -1, 0));
  return start == MAP_FAILED ? nullptr : start + -uintptr_t(start) % ALIGNMENT;
}

// The allocation that holds `pointer`, or one with no start.
Allocation find(const void* pointer) {
  const std::lock_guard guard(lock);
  const auto after = allocations.upper_bound(pointer);
  if (after == allocations.begin()) return {};
  const Allocation& found = std::prev(after)->second;
  return pointer < found.start + found.size ? found : Allocation{};
}

void forget(const void* start) {
  const std::lock_guard guard(lock);
  allocations.erase(start);
}

bool is_pageable(const void* pointer) { return !find(pointer).start; }
bool is_on_device(const void* pointer) { return find(pointer).device != PINNED; }

bool fits(const void* pointer, size_t size) {
  const Allocation found = find(pointer);
  if (!found.start) return on_host(pointer) == pointer;
  return static_cast<const char*>(pointer) + size <= found.start + found.size;
}

}  // namespace

void* card::on_host(const void* pointer) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  return arena() && arena() <= address && address < arena() + ARENA ? address + ARENA : address;
}

void card::zero(const void* pointer, size_t size) {
  static const size_t page = getpagesize();
  char* const start = static_cast<char*>(on_host(pointer));
  const size_t head = std::min(size, -uintptr_t(start) % page), whole = (size - head) / page * page;
  memset(start, 0, head);
  if (whole) madvise(start + head, whole, MADV_DONTNEED);
  memset(start + head + whole, 0, size - head - whole);
}

extern "C" {

// For the emulator: the distance to the bytes, and the size and start of this device's allocation at an address.
size_t card_host_offset() { return ARENA; }

size_t card_allocation(int device, const void* pointer, const char** start) {
  const Allocation found = find(pointer);
  *start = found.start;
  return found.device == device ? found.size : 0;
}

// Addresses are never used again, so a kernel that holds a stale one faults.
cudaError_t cudaMalloc(void** pointer, size_t size) {
  REQUIRE(enter());
  REQUIRE(unsafe_in_capture("cudaMalloc"));
  *pointer = nullptr;
  if (!size) return cudaSuccess;
  const std::lock_guard guard(lock);
  if (!arena() || size > capacity() - used[context] || size > ARENA - handed_out) return fail(cudaErrorMemoryAllocation);
  char* start = arena() + handed_out;
  if (mprotect(on_host(start), size, PROT_READ | PROT_WRITE)) return fail(cudaErrorMemoryAllocation);
  if (size <= MOST_POISONED && !is_dry()) memset(on_host(start), 0xcd, size);
  handed_out += (size / ALIGNMENT + 1) * ALIGNMENT;
  used[context] += size;
  allocations[start] = {start, size, context};
  *pointer = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  REQUIRE(enter());
  if (!pointer) return cudaSuccess;
  REQUIRE(unsafe_in_capture("cudaFree"));
  const Allocation found = find(pointer);
  if (found.start != pointer || found.device == PINNED) return fail(cudaErrorInvalidValue);
  const auto release = [found](void* start) {
    forget(start);
    mmap(on_host(start), found.size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0);
  };
  keep_for_queued_work({pointer, release});
  const std::lock_guard guard(lock);
  used[found.device] -= found.size;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  REQUIRE(enter());
  const std::lock_guard guard(lock);
  *total = capacity();
  *free = capacity() - used[context];
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  REQUIRE(enter());
  REQUIRE(unsafe_in_capture("pinning host memory"));
  const std::lock_guard guard(lock);
  allocations[pointer] = {static_cast<char*>(pointer), size, PINNED};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  REQUIRE(cudaDeviceSynchronize());
  forget(pointer);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  *pointer = mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, RESERVED, -1, 0);
  return *pointer == MAP_FAILED ? fail(cudaErrorMemoryAllocation) : cudaHostRegister(*pointer, size + 1, flags);
}

cudaError_t cudaFreeHost(void* pointer) {
  REQUIRE(unsafe_in_capture("cudaFreeHost"));
  const auto release = [size = find(pointer).size](void* start) {
    forget(start);
    munmap(start, size);
  };
  keep_for_queued_work({pointer, release});
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Allocation found = find(pointer);
  *attributes = {};
  attributes->device = found.device;
  if (found.start) {
    attributes->type = found.device == PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void*>(pointer);
  }
  return cudaSuccess;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute which, CUdeviceptr pointer) {
  if (which != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<CUdeviceptr*>(value) = pointer;
  return is_pageable(reinterpret_cast<void*>(pointer)) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// Pageable memory is read at once, and written before the call returns. Other memory waits for the stream.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t stream) {
  if (!size) return enter();
  if (!fits(to, size) || !fits(from, size)) return fail(cudaErrorInvalidValue);
  if (!is_on_device(to)) REQUIRE(require_values());
  note_work(is_on_device(to) && find(to).device == find(from).device ? "copy" : "transfer", size);
  if (!keeps_values() && is_on_device(to)) return enqueue(stream, {});
  if (debt.is_large && is_on_device(to)) return enqueue(stream, [=] { zero(to, size); });
  std::shared_ptr<std::vector<char>> staged;
  if (const char* bytes = static_cast<const char*>(from); is_pageable(from)) {
    staged = std::make_shared<std::vector<char>>(bytes, bytes + size);
  }
  REQUIRE(enqueue(stream, [=] { memmove(on_host(to), staged ? staged->data() : on_host(from), size); }));
  return is_pageable(to) ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  REQUIRE(unsafe_in_capture("cudaMemcpy"));
  REQUIRE(cudaMemcpyAsync(to, from, size, kind, nullptr));
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  if (!size) return enter();
  if (!fits(to, size)) return fail(cudaErrorInvalidValue);
  note_work("fill", size);
  if (!keeps_values()) return enqueue(stream, {});
  if (is_dry() && is_on_device(to) && (debt.is_large || !value)) return enqueue(stream, [=] { zero(to, size); });
  return enqueue(stream, [=] { memset(on_host(to), value, size); });
}

cudaError_t cudaMemset(void* to, int value, size_t size) { return cudaMemsetAsync(to, value, size, nullptr); }

}  // extern "C"
