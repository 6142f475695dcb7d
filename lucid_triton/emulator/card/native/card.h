// What the parts of the emulated card share. It stands in for the CUDA runtime and driver, by their documented rules.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>

#define REQUIRE(call) \
  if (const cudaError_t error = (call)) return error

namespace card {

using Work = std::function<void()>;

constexpr int MOST_DEVICES = 16;

// devices.cpp
long setting(const char* name, long otherwise);  // from the environment
bool is_dry();
bool keeps_values();              // a dry card may still keep some; see kept.h
size_t capacity();                // of each device, in bytes
extern thread_local int context;  // the device whose context is current, or -1
cudaError_t enter();              // what most runtime calls do first: binds a context, and reports a sticky error
cudaError_t fail(cudaError_t error);                // sets the thread's last error
void crash(cudaError_t error, const char* reason);  // every later call fails with this

// memory.cpp
void* on_host(const void* pointer);  // where the host can reach these bytes
void zero(const void* pointer, size_t size);  // gives their whole pages back to the host

// streams.cpp
cudaError_t enqueue(cudaStream_t stream, Work work);  // `work` may be empty
cudaError_t unsafe_in_capture(const char* call);
int device_of_stream(cudaStream_t stream);
void keep_for_queued_work(std::shared_ptr<void> resource);

// kernels.cpp. torch's kernels are skipped, and operators.cpp makes up for them.
struct Debt {
  int depth = 0;              // of the operators that this thread is inside
  long skipped = 0;           // launches whose values are still owed
  bool was_demanded = false;  // the host asked for such values, and was refused
  bool is_large = false;      // the innermost operator has a tensor whose values a dry card does not keep
};
extern thread_local Debt debt;
cudaError_t skip_launch(cudaStream_t stream);
cudaError_t require_values();
void note_work(const char* kind, size_t bytes);  // for the log: work that is no launch

// python.cpp
void attach_to_torch();
void without_interpreter_lock(const Work& wait);

}  // namespace card
