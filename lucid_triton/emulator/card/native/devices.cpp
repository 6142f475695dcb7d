// Devices, contexts and errors, in the runtime API and the driver API.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <string>
#include <utility>

#include "card.h"

namespace card {

thread_local int context = -1;

namespace {

// A timer rotates through more bytes than the cache holds, so a tiny cache keeps its laps short.
constexpr int L2_BYTES = 1024;

thread_local cudaError_t last_error;
std::atomic<cudaError_t> sticky_error;
std::atomic<bool> started, forked, has_context[MOST_DEVICES];

// As in CUDA, the list of visible devices ends at its first entry that names none.
int count_devices() {
  const int all = std::clamp<long>(setting("LUCID_TRITON_CARD_GPUS", 1), 0, MOST_DEVICES);
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return all;
  std::istringstream list(visible);
  int count = 0;
  for (int index; count < all && list >> index && 0 <= index && index < all; list.ignore()) ++count;
  return count;
}

int device_count() {
  static const int count = count_devices();
  return count;
}

cudaError_t start() {
  if (!started.exchange(true)) pthread_atfork(nullptr, nullptr, [] { forked = true; });
  if (forked) return cudaErrorInitializationError;
  return device_count() ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t require_device(int device) {
  REQUIRE(fail(start()));
  return fail(0 <= device && device < device_count() ? cudaSuccess : cudaErrorInvalidDevice);
}

// An H100's. The attributes that the two APIs have in common have the same numbers in both.
int attribute(int which) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return 9;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 49152;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 232448;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 233472;
    case cudaDevAttrL2CacheSize: return L2_BYTES;
    case cudaDevAttrClockRate: return 1980000;
    case cudaDevAttrMemoryClockRate: return 2619000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case cudaDevAttrUnifiedAddressing: return 1;
    default: return 0;
  }
}

CUcontext handle_of(int device) { return reinterpret_cast<CUcontext>(intptr_t(device + 1)); }

template <class T, class V>
CUresult answer(T* place, V value) {
  *place = value;
  return CUDA_SUCCESS;
}

}  // namespace

long setting(const char* name, long otherwise) {
  const char* text = getenv(name);
  return text ? atol(text) : otherwise;
}

bool is_dry() {
  static const bool dry = setting("LUCID_TRITON_CARD_DRY", 0);
  return dry;
}

bool keeps_values() {
  static const bool keeps = setting("LUCID_TRITON_CARD_VALUES", 1);
  return keeps;
}

size_t capacity() {
  static const size_t bytes = setting("LUCID_TRITON_CARD_BYTES", 0);
  return bytes;
}

cudaError_t fail(cudaError_t error) {
  if (error) last_error = error;
  return error;
}

void crash(cudaError_t error, const char* reason) {
  cudaError_t none = cudaSuccess;
  if (sticky_error.compare_exchange_strong(none, error)) fprintf(stderr, "emulated card: %s\n", reason);
}

cudaError_t enter() {
  if (context < 0 || forked) REQUIRE(cudaSetDevice(0));
  return fail(sticky_error);
}

}  // namespace card

using namespace card;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  attach_to_torch();
  *count = device_count();
  return fail(start());
}

cudaError_t cudaGetDevice(int* device) {
  *device = std::max(context, 0);
  return fail(start());
}

cudaError_t cudaSetDevice(int device) {
  REQUIRE(require_device(device));
  context = device;
  has_context[device] = true;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaError_t(answer(version, CUDART_VERSION)); }
cudaError_t cudaRuntimeGetVersion(int* version) { return cudaError_t(answer(version, CUDART_VERSION)); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return cudaError_t(answer(can, 0)); }
cudaError_t cudaPeekAtLastError() { return sticky_error ? sticky_error.load() : last_error; }

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  *value = attribute(which);
  return require_device(device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
  REQUIRE(require_device(device));
  *p = {};
  strcpy(p->name, CARD_NAME);
  memset(p->uuid.bytes, device + 1, sizeof p->uuid.bytes);
  p->totalGlobalMem = capacity();
  p->major = attribute(cudaDevAttrComputeCapabilityMajor);
  p->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  p->warpSize = attribute(cudaDevAttrWarpSize);
  p->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  p->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  p->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  for (int axis = 0; axis < 3; ++axis) {
    p->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    p->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
  }
  p->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  p->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  p->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  p->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  p->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  p->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  p->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  p->unifiedAddressing = p->canMapHostMemory = p->concurrentKernels = 1;
  p->pciBusID = device;
  return cudaSuccess;
}

// torch looks up every driver function that it may need at once, so those that are missing fail only when called.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  const auto missing = +[] { return CUDA_ERROR_NOT_SUPPORTED; };
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found ? found : reinterpret_cast<void*>(missing);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuInit(unsigned) { return CUresult(start()); }
CUresult cuDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return answer(count, device_count()); }
CUresult cuDeviceGet(CUdevice* device, int index) { return answer(device, index); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) { return answer(value, attribute(which)); }
CUresult cuCtxGetCurrent(CUcontext* handle) { return answer(handle, handle_of(context)); }
CUresult cuCtxSetCurrent(CUcontext handle) { return answer(&context, reinterpret_cast<intptr_t>(handle) - 1); }
CUresult cuCtxGetDevice(CUdevice* device) { return context < 0 ? CUDA_ERROR_INVALID_CONTEXT : answer(device, context); }
CUresult cuCtxGetLimit(size_t* value, CUlimit) { return answer(value, 0); }
CUresult cuCtxSetLimit(CUlimit, size_t) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  if (const cudaError_t error = require_device(device)) return CUresult(error);
  has_context[device] = true;
  return answer(handle, handle_of(device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  if (const cudaError_t error = require_device(device)) return CUresult(error);
  *flags = 0;
  return answer(active, has_context[device].load());
}

// The texts are those of the real runtime, which torch has loaded and which needs no card to give them.
CUresult cuGetErrorString(CUresult error, const char** text) {
  void* real = dlsym(dlopen("libcudart.so.13", RTLD_LAZY), "cudaGetErrorString");
  return answer(text, real ? reinterpret_cast<const char* (*)(int)>(real)(error) : "unknown error");
}

}  // extern "C"
