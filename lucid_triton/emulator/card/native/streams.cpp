// Streams and events.
//
// Work runs as late as CUDA allows: when something waits for its stream, or the stream's queue is full. So work on the
// wrong stream, and memory that is reused too early, give wrong values every time.
#include "streams.h"

#include <algorithm>
#include <atomic>
#include <chrono>

using namespace card;

struct CUevent_st {
  int device;
  bool timed;
  cudaStream_t stream = nullptr;
  long position = 0, polls = 0;
  std::shared_ptr<double> time;
  std::shared_ptr<Capture> capture;
};

namespace {

constexpr double MILLISECONDS_EACH = 0.005;  // the clock only counts the work between two events
constexpr long MOST_QUEUED = 1024, MOST_POLLS = 100;

auto& streams = *new std::vector<cudaStream_t>;  // never destroyed, as torch uses streams during exit
std::atomic<long> work_done;

cudaStream_t create(int device, int priority) {
  const std::lock_guard guard(streams_lock);
  return streams.emplace_back(new CUstream_st{device, priority});
}

// Gives the position just past this work.
long append(cudaStream_t stream, Work work) {
  const std::lock_guard guard(streams_lock);
  stream->queue.push_back(std::move(work));
  return ++stream->queued;
}

long end_of(cudaStream_t stream) {
  const std::lock_guard guard(streams_lock);
  return stream->queued;
}

bool has_reached(cudaStream_t stream, long position) {
  const std::lock_guard guard(streams_lock);
  return stream->done >= position;
}

void run_next(cudaStream_t stream) {
  std::unique_lock guard(streams_lock);
  const Work work = std::move(stream->queue.front());
  stream->queue.pop_front();
  guard.unlock();
  if (work && !enter()) work();
  ++work_done;
  guard.lock();
  ++stream->done;
  guard.unlock();  // before `work` is destroyed, which may free memory
}

cudaError_t wait_for(cudaEvent_t event, const char* call) {
  REQUIRE(enter());
  if (event->capture && event->capture->open) return invalidate(*event->capture, call, cudaErrorCapturedEvent);
  REQUIRE(unsafe_in_capture(call));
  if (event->stream) run_until(event->stream, event->position);
  return enter();
}

}  // namespace

namespace card {

std::recursive_mutex streams_lock;

cudaStream_t resolve(cudaStream_t handle) {
  static cudaStream_t defaults[MOST_DEVICES];
  if (uintptr_t(handle) > uintptr_t(cudaStreamPerThread)) return handle;
  const std::lock_guard guard(streams_lock);
  const int device = std::max(context, 0);
  if (!defaults[device]) defaults[device] = create(device, 0);
  return defaults[device];
}

std::vector<cudaStream_t> all_streams() {
  const std::lock_guard guard(streams_lock);
  return streams;
}

int device_of_stream(cudaStream_t stream) { return resolve(stream)->device; }

// Another thread may run past `position` and then wait for this one, so this one keeps looking while it waits.
void run_until(cudaStream_t stream, long position) {
  while (!has_reached(stream, position)) {
    std::unique_lock running(stream->running, std::try_to_lock);
    if (!running) without_interpreter_lock([&] { running.try_lock_for(std::chrono::milliseconds(1)); });
    if (running && !has_reached(stream, position)) run_next(stream);
  }
}

cudaError_t enqueue(cudaStream_t handle, Work work) {
  REQUIRE(enter());
  const cudaStream_t stream = resolve(handle);
  if (const std::lock_guard guard(streams_lock); stream->capture) {
    stream->capture->graph->nodes.push_back(std::move(work));
    return stream->capture->valid ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
  }
  run_until(stream, append(stream, std::move(work)) - MOST_QUEUED);
  return cudaSuccess;
}

// CUDA waits for queued work before it frees what that may use. torch holds its allocator's lock then, and running the
// work could need Python's, so the resource waits for the work instead.
void keep_for_queued_work(std::shared_ptr<void> resource) {
  const std::lock_guard guard(streams_lock);
  for (const cudaStream_t stream : streams) {
    if (stream->done < stream->queued) append(stream, [resource] {});
  }
}

}  // namespace card

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int priority) {
  REQUIRE(enter());
  *stream = create(context, priority);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = resolve(stream)->priority;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t call, void* data) {
  return enqueue(stream, [=] { call(data); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  REQUIRE(enter());
  const cudaStream_t stream = resolve(handle);
  if (stream->capture) return invalidate(*stream->capture, "cudaStreamSynchronize");
  REQUIRE(unsafe_in_capture("cudaStreamSynchronize"));
  REQUIRE(require_values());
  run_until(stream, end_of(stream));
  return enter();
}

cudaError_t cudaDeviceSynchronize() {
  REQUIRE(enter());
  std::vector<cudaStream_t> own = all_streams();
  std::erase_if(own, [](cudaStream_t stream) { return stream->device != context; });
  for (const cudaStream_t stream : own) {
    const std::lock_guard guard(streams_lock);
    if (stream->capture) return invalidate(*stream->capture, "cudaDeviceSynchronize");
  }
  for (const cudaStream_t stream : own) run_until(stream, end_of(stream));
  return enter();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  REQUIRE(enter());
  *event = new CUevent_st{context, !(flags & cudaEventDisableTiming)};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_for(event, "cudaEventSynchronize"); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  REQUIRE(enter());
  const cudaStream_t stream = resolve(handle);
  if (stream->device != event->device) return fail(cudaErrorInvalidResourceHandle);
  const std::lock_guard guard(streams_lock);
  event->capture = stream->capture;
  if (event->capture) return event->capture->valid ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
  event->time = std::make_shared<double>();
  event->stream = stream;
  event->position = append(stream, [time = event->time] { *time = work_done * MILLISECONDS_EACH; });
  event->polls = 0;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

// The card makes progress only for a caller that keeps asking.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const bool pending = !event->capture && event->stream && !has_reached(event->stream, event->position);
  if (!pending || ++event->polls > MOST_POLLS) return wait_for(event, "cudaEventQuery");
  REQUIRE(unsafe_in_capture("cudaEventQuery"));
  return cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (const cudaEvent_t event : {start, end}) {
    if (!event->timed || !event->time || event->capture) return fail(cudaErrorInvalidResourceHandle);
    if (!has_reached(event->stream, event->position)) return cudaErrorNotReady;
  }
  *milliseconds = *end->time - *start->time;
  return enter();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  REQUIRE(enter());
  const cudaStream_t stream = resolve(handle);
  if (const std::lock_guard guard(streams_lock); event->capture && event->capture->open) {
    if (stream != handle) {
      return invalidate(*event->capture, "a wait by the default stream", cudaErrorStreamCaptureImplicit);
    }
    if (stream->capture && stream->capture != event->capture) {
      return invalidate(*stream->capture, "a wait for another capture", cudaErrorStreamCaptureMerge);
    }
    stream->capture = event->capture;
    return cudaSuccess;
  }
  if (!event->stream) return cudaSuccess;
  if (stream->capture && !(flags & cudaEventWaitExternal)) {
    return invalidate(*stream->capture, "a wait for uncaptured work", cudaErrorStreamCaptureIsolation);
  }
  return enqueue(stream, [other = event->stream, position = event->position] { run_until(other, position); });
}

}  // extern "C"
