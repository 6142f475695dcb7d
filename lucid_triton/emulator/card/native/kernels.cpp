// Launches. Triton's kernels run on the emulator; those that nvcc or NVRTC built are checked, reported and skipped.
#include <cuda.h>
#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "card.h"

using namespace card;

struct CUmod_st {
  int device;
  std::string ptx;
  bool loaded = true;
};

struct CUfunc_st {
  CUmodule module;
  std::string name;
  int program = -1;        // the emulator's number for it
  std::vector<int> sizes;  // of its parameters
  int shared_limit = 48 << 10;
};

namespace {

constexpr int MOST_PARAMETERS = 32764;  // CUDA's limit on their bytes

// The layout of `Hooks` in library.py.
struct Hooks {
  int (*load)(const char* ptx, int* sizes, int* count);
  const char* (*run)(int program, int device, const dim3* grid, int threads, int shared, const char* parameters);
  void (*launched)(const char* name, const void* fatbin, const dim3* grid, const dim3* block, size_t shared, int device,
                   void* stream, void** arguments);
  void (*worked)(const char* kind, size_t bytes);
} hooks;

struct Kernel {
  const char* name;
  const void* fatbin;  // null for one that was loaded through the driver
};

// By the host function that stands for each. Libraries register theirs as they are loaded, in any order.
struct Registry {
  std::mutex lock;
  std::unordered_map<const void*, Kernel> kernels;
};

Registry& registry() {
  static auto& all = *new Registry;
  return all;
}

Kernel registered(const void* stub) {
  const std::lock_guard guard(registry().lock);
  return registry().kernels[stub];
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> pushed;

// Triton assembles with -lineinfo, which keeps the PTX in a section of the binary, with a zero after each line.
std::string ptx_in(const char* image) {
  if (memcmp(image, ELFMAG, SELFMAG)) return "";
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
  for (const auto* section = sections; section < sections + header->e_shnum; ++section) {
    if (strcmp(image + sections[header->e_shstrndx].sh_offset + section->sh_name, ".nv_debug_ptx_txt")) continue;
    std::string text(image + section->sh_offset, section->sh_size);
    std::ranges::replace(text, '\0', '\n');
    return text;
  }
  return "";
}

cudaError_t admit(const Kernel& kernel, const Configuration& c, void** arguments) {
  const size_t threads = size_t(c.block.x) * c.block.y * c.block.z;
  if (!c.grid.x || !c.grid.y || !c.grid.z || !threads) return cudaErrorInvalidValue;
  if (c.grid.x > INT32_MAX || c.grid.y > 65535 || c.grid.z > 65535) return cudaErrorInvalidValue;
  if (threads > 1024 || c.block.z > 64) return cudaErrorInvalidValue;
  if (device_of_stream(c.stream) != context) return cudaErrorInvalidResourceHandle;
  if (hooks.launched) {
    hooks.launched(kernel.name, kernel.fatbin, &c.grid, &c.block, c.shared, context, c.stream, arguments);
  }
  return cudaSuccess;
}

cudaError_t launch(CUfunction function, const Configuration& c, void** arguments) {
  if (context < 0) return cudaError_t(CUDA_ERROR_INVALID_CONTEXT);
  if (!function || !function->module->loaded || function->module->device != context) {
    return cudaErrorInvalidResourceHandle;
  }
  if (c.shared > size_t(function->shared_limit)) return cudaErrorInvalidValue;
  REQUIRE(admit({function->name.c_str(), nullptr}, c, arguments));
  if (function->program < 0) return skip_launch(c.stream);
  std::string parameters;  // eight bytes for each
  for (size_t i = 0; i < function->sizes.size(); ++i) {
    parameters.append(static_cast<char*>(arguments[i]), function->sizes[i]).append(8 - function->sizes[i], '\0');
  }
  return enqueue(c.stream, [=] {
    if (!function->module->loaded) return crash(cudaErrorLaunchFailure, "a kernel ran after its module was unloaded");
    const int device = function->module->device;
    const char* fault = nullptr;
    // Python handles signals in its main thread. There, Ctrl-C would stop the kernel and pass for its fault.
    std::thread emulator([&] {
      fault = hooks.run(function->program, device, &c.grid, c.block.x, c.shared, parameters.data());
    });
    without_interpreter_lock([&] { emulator.join(); });
    if (fault) crash(cudaErrorIllegalAddress, (function->name + ": " + fault).c_str());
  });
}

}  // namespace

namespace card {

thread_local Debt debt;

// Outside torch's operators nothing would supply the values, so the launch is refused rather than left undone.
cudaError_t skip_launch(cudaStream_t stream) {
  if (is_dry() && !debt.depth) return enqueue(stream, {});
  if (!debt.depth) {
    fputs("emulated card: it runs only torch's operators, and Triton's kernels with their line information\n", stderr);
    return fail(cudaErrorNotSupported);
  }
  ++debt.skipped;
  return enter();
}

void note_work(const char* kind, size_t bytes) {
  if (hooks.worked) hooks.worked(kind, bytes);
}

cudaError_t require_values() {
  if (!debt.skipped) return cudaSuccess;
  debt.was_demanded = true;
  return fail(cudaErrorNotSupported);
}

}  // namespace card

extern "C" {

Hooks* card_hooks() { return &hooks; }

// What nvcc's host code calls; see the toolkit's crt/host_runtime.h.
void** __cudaRegisterFatBinary(void* wrapper) { return static_cast<void**>(wrapper); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void** wrapper, const char* stub, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
  struct Wrapper {  // as in the toolkit's fatbinary_section.h
    int magic, version;
    const void* data;
  };
  const std::lock_guard guard(registry().lock);
  registry().kernels[stub] = {name, reinterpret_cast<Wrapper*>(wrapper)->data};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  const Configuration& c = pushed.back();
  *grid = c.grid;
  *block = c.block;
  *shared = c.shared;
  *stream = c.stream;
  pushed.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t stream) {
  REQUIRE(enter());
  const Kernel kernel = registered(stub);
  if (!kernel.name) return fail(cudaErrorInvalidDeviceFunction);
  REQUIRE(fail(admit(kernel, {grid, block, shared, stream}, arguments)));
  const bool only_waits = strstr(kernel.name, "spin_kernel");  // that of torch.cuda._sleep
  return only_waits ? enqueue(stream, {}) : skip_launch(stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* stub, void** arguments) {
  return cudaLaunchKernel(stub, c->gridDim, c->blockDim, arguments, c->dynamicSmemBytes, c->stream);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return enter(); }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void*) {
  *found = {};
  found->maxThreadsPerBlock = 1024;
  found->numRegs = 32;
  found->ptxVersion = found->binaryVersion = 90;
  return enter();
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads, size_t) {
  *blocks = std::min(32, 2048 / threads);
  return enter();
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub, int threads,
                                                                   size_t shared, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (context < 0) return CUDA_ERROR_INVALID_CONTEXT;
  const bool loads_in_capture = setting("LUCID_TRITON_CARD_LOADS_IN_CAPTURE", 1);
  if (!loads_in_capture && unsafe_in_capture("cuModuleLoadData")) return CUresult(cudaGetLastError());
  *module = new CUmod_st{context, is_dry() ? "" : ptx_in(static_cast<const char*>(image))};
  return CUresult(enter());
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  return cuModuleLoadData(module, std::string(std::istreambuf_iterator<char>(file), {}).c_str());
}

CUresult cuModuleUnload(CUmodule module) {
  if (unsafe_in_capture("cuModuleUnload")) return CUresult(cudaGetLastError());
  keep_for_queued_work({module, [](CUmodule unloaded) { unloaded->loaded = false; }});
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const CUfunction found = *function = new CUfunc_st{module, name};
  if (module->ptx.empty() || !hooks.load) return CUDA_SUCCESS;
  std::vector<int> sizes(MOST_PARAMETERS);
  int count = 0;
  found->program = hooks.load(module->ptx.c_str(), sizes.data(), &count);
  found->sizes.assign(sizes.begin(), sizes.begin() + count);
  return found->program < 0 ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : which == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) function->shared_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

// The driver's errors do not become the runtime's last error.
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared, CUstream stream, void** arguments, void**) {
  const cudaError_t before = cudaGetLastError();
  const cudaError_t result = launch(function, {{x, y, z}, {block_x, block_y, block_z}, shared, stream}, arguments);
  cudaGetLastError();
  fail(before);
  return CUresult(result);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** arguments, void** extra) {
  return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                        c->sharedMemBytes, c->hStream, arguments, extra);
}

}  // extern "C"
