// The state that streams, events and graphs share.
#pragma once
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "card.h"

struct CUgraph_st {
  std::vector<card::Work> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};

namespace card {

struct Capture {
  CUgraph_st* graph;
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  unsigned long long id;
  std::thread::id thread = std::this_thread::get_id();
  bool valid = true, open = true;
};

// It guards every stream, event and capture. It is never held while work runs, because that may need Python's lock.
extern std::recursive_mutex streams_lock;

// streams.cpp
cudaStream_t resolve(cudaStream_t handle);  // the current device's default stream has several names
std::vector<cudaStream_t> all_streams();
void run_until(cudaStream_t stream, long position);

// graphs.cpp
cudaError_t invalidate(Capture& capture, const char* call, cudaError_t error = cudaErrorStreamCaptureUnsupported);

}  // namespace card

struct CUstream_st {
  int device, priority;
  std::deque<card::Work> queue;
  long queued = 0, done = 0;
  std::recursive_timed_mutex running;  // held by the thread that runs its next piece of work
  std::shared_ptr<card::Capture> capture;
};
