// Functions whose arguments hardly matter here, so they are defined without their headers.
#include "card.h"

#define RETURNS(result, name) \
  extern "C" int name() { return result; }

// torch's NVRTC loader links against these.
#define MISSING(name) RETURNS(cudaErrorNotSupported, name)
MISSING(cuLaunchCooperativeKernel)
MISSING(cuLinkAddData_v2)
MISSING(cuLinkComplete)
MISSING(cuLinkCreate_v2)
MISSING(cuOccupancyMaxActiveBlocksPerMultiprocessor)
MISSING(cuGetExportTable)  // NVRTC asks for the driver's cache, and crashes if it cannot even ask

RETURNS(0, cuTensorMapEncodeTiled)  // only a kernel would read the descriptor, and such kernels are skipped

// CUPTI, which would crash on this driver. torch's profiler finds that it cannot start, and records the host alone.
#define NOT_STARTED(name) RETURNS(15, name)  // CUPTI_ERROR_NOT_INITIALIZED
NOT_STARTED(cuptiActivityDisable)
NOT_STARTED(cuptiActivityEnable)
NOT_STARTED(cuptiActivityEnableCudaEventDeviceTimestamps)
NOT_STARTED(cuptiActivityEnableDriverApi)
NOT_STARTED(cuptiActivityEnableRuntimeApi)
NOT_STARTED(cuptiActivityFlushAll)
NOT_STARTED(cuptiActivityGetNextRecord)
NOT_STARTED(cuptiActivityGetNumDroppedRecords)
NOT_STARTED(cuptiActivityPopExternalCorrelationId)
NOT_STARTED(cuptiActivityPushExternalCorrelationId)
NOT_STARTED(cuptiActivityRegisterCallbacks)
NOT_STARTED(cuptiActivityRegisterTimestampCallback)
NOT_STARTED(cuptiActivitySetAttribute)
NOT_STARTED(cuptiEnableCallback)
NOT_STARTED(cuptiEnableDomain)
NOT_STARTED(cuptiFinalize)
NOT_STARTED(cuptiGetVersion)
NOT_STARTED(cuptiSubscribe)
NOT_STARTED(cuptiUnsubscribe)

extern "C" int cuptiGetResultString(int, const char** text) {
  *text = "the emulated card cannot be profiled";
  return 0;
}

// cuBLAS. A product counts as a skipped launch, so torch's code around it runs and the CPU supplies its values.
#define SUCCEEDS(name) RETURNS(0, name)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)

static int skip_product() {
  card::note_work("product", 0);
  return card::keeps_values() ? card::skip_launch(nullptr) : 0;
}

#define SKIPS(name) RETURNS(skip_product(), name)
#define SKIPS_EACH_TYPE(suffix) \
  SKIPS(cublasS##suffix) SKIPS(cublasD##suffix) SKIPS(cublasC##suffix) SKIPS(cublasZ##suffix)
SKIPS_EACH_TYPE(gemm_v2)
SKIPS_EACH_TYPE(gemv_v2)
SKIPS_EACH_TYPE(gemmStridedBatched)
SKIPS_EACH_TYPE(trsm_v2)
SKIPS_EACH_TYPE(trsmBatched)
SKIPS_EACH_TYPE(getrfBatched)
SKIPS_EACH_TYPE(getrsBatched)
SKIPS_EACH_TYPE(geqrfBatched)
SKIPS_EACH_TYPE(gelsBatched)
SKIPS(cublasGemmEx)
SKIPS(cublasSgemmEx)
SKIPS(cublasGemmStridedBatchedEx)
SKIPS(cublasLtMatmul)
SKIPS(cublasSdot_v2)
SKIPS(cublasDdot_v2)
SKIPS(cublasDotEx)
SKIPS(cublasCdotc_v2)
SKIPS(cublasCdotu_v2)
SKIPS(cublasZdotc_v2)
SKIPS(cublasZdotu_v2)

extern "C" int cublasCreate_v2(void** handle) {
  *handle = new char;
  return 0;
}

extern "C" int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  *found = 1;
  return 0;
}

// cuSOLVER and cuFFT fail to start, in a way that has the whole operator run on the CPU.
static int leave_to_cpu() {
  if (card::debt.depth) {
    ++card::debt.skipped;
    card::debt.was_demanded = true;
  }
  return 1;
}

RETURNS(leave_to_cpu(), cusolverDnCreate)
RETURNS(leave_to_cpu(), cufftCreate)
