// Graph capture, with the rules of its three modes. A graph replays its work in the order of its capture.
#include <cuda.h>

#include <cstdio>
#include <set>
#include <utility>

#include "streams.h"

using namespace card;

struct CUgraphExec_st : CUgraph_st {};

struct CUuserObject_st {
  std::shared_ptr<void> held;
};

namespace {

auto& captures = *new std::set<std::shared_ptr<Capture>>;  // the open ones
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
unsigned long long captures_begun;

}  // namespace

cudaError_t card::invalidate(Capture& capture, const char* call, cudaError_t error) {
  if (std::exchange(capture.valid, false)) fprintf(stderr, "emulated card: %s invalidated a capture\n", call);
  return fail(error);
}

// The rules are those in CUDA's manual, under cudaThreadExchangeStreamCaptureMode.
cudaError_t card::unsafe_in_capture(const char* call) {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  const std::lock_guard guard(streams_lock);
  for (const auto& capture : captures) {
    const bool own = capture->thread == std::this_thread::get_id();
    const bool global = capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if (own ? capture->mode != cudaStreamCaptureModeRelaxed : global) return invalidate(*capture, call);
  }
  return cudaSuccess;
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  REQUIRE(enter());
  if (resolve(stream) != stream) return fail(cudaErrorStreamCaptureUnsupported);
  const std::lock_guard guard(streams_lock);
  if (stream->capture) return fail(cudaErrorIllegalState);
  stream->capture = std::make_shared<Capture>(Capture{new CUgraph_st, stream, mode, ++captures_begun});
  captures.insert(stream->capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard guard(streams_lock);
  const auto capture = resolve(stream)->capture;
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->origin != stream) return invalidate(*capture, "an end on another stream", cudaErrorStreamCaptureUnmatched);
  for (const cudaStream_t each : all_streams()) {
    if (each->capture == capture) each->capture = nullptr;
  }
  captures.erase(capture);
  capture->open = false;
  *graph = capture->valid ? capture->graph : nullptr;
  return capture->valid ? enter() : fail(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  REQUIRE(enter());
  const std::lock_guard guard(streams_lock);
  const auto& capture = resolve(stream)->capture;
  *status = cudaStreamCaptureStatusNone;
  if (capture) {
    *status = capture->valid ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusInvalidated;
    if (id) *id = capture->id;
    if (graph) *graph = capture->graph;
  }
  if (nodes) *nodes = nullptr;
  if (edges) *edges = nullptr;
  if (count) *count = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return CUresult(cudaStreamIsCapturing(stream, reinterpret_cast<cudaStreamCaptureStatus*>(status)));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = graph->nodes.size();
  return nodes ? fail(cudaErrorNotSupported) : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long) {
  *exec = new CUgraphExec_st{*graph};
  return enter();
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(exec, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  for (const Work& node : exec->nodes) REQUIRE(enqueue(stream, node));
  return enter();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  REQUIRE(unsafe_in_capture("cudaGraphExecDestroy"));
  keep_for_queued_work(std::shared_ptr<CUgraphExec_st>(exec));
  return cudaSuccess;
}

// torch makes each with one reference, which it moves to a graph.
cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy, unsigned, unsigned) {
  *object = new CUuserObject_st{{data, destroy}};
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned) {
  delete object;
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags) {
  graph->user_objects.push_back(object->held);
  return flags & cudaGraphUserObjectMove ? cudaUserObjectRelease(object, count) : cudaSuccess;
}

}  // extern "C"
