// The runtime's functions for streams and events.
#include "emulator/computer.hpp"

using namespace fp8train::emulator;

namespace {

Event& event_of(cudaEvent_t handle) {
  for (Event& event : computer().events) {
    if (&event == static_cast<void*>(handle) && !event.destroyed) return event;
  }
  refuse(cudaErrorInvalidResourceHandle, "the handle names no event");
}

Stream& uncaptured(cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  forbid_capture_of(stream, "a capture allows no wait, query or destruction, and the mock's no event");
  return stream;
}

void require_passed(Moment moment) {
  require(computer().queues.poll(moment), cudaErrorNotReady, "the work has not finished");
}

}  // namespace

Stream& fp8train::emulator::stream_of(cudaStream_t handle) {
  if (handle == nullptr) return computer().queues.default_stream(current_ordinal());
  Stream* stream = computer().queues.find(handle);
  if (stream == nullptr) refuse(cudaErrorInvalidResourceHandle, "the handle names no stream");
  return *stream;
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): CUDA's names.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call([&] {
    require((flags & ~cudaStreamNonBlocking) == 0, cudaErrorInvalidValue, "unknown flags for a stream");
    const Stream::Kind kind = flags == cudaStreamNonBlocking ? Stream::Kind::NonBlocking : Stream::Kind::Blocking;
    *stream = reinterpret_cast<cudaStream_t>(&computer().queues.create(current_ordinal(), kind));
  });
}

// The mock's streams take no notice of their priority.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] {
    require(stream != nullptr, cudaErrorInvalidResourceHandle, "the default stream cannot be destroyed");
    uncaptured(stream).destroyed = true;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] { wait_for(uncaptured(stream).end()); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_call([&] { require_passed(uncaptured(stream).end()); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_call([&] {
    require(flags == cudaEventWaitDefault, cudaErrorInvalidValue, "unknown flags for a wait");
    Stream& waiting = uncaptured(stream);
    if (const auto moment = event_of(event).moment) computer().queues.push(waiting, {.after = {*moment}});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call([&] {
    require((flags & ~(cudaEventDisableTiming | cudaEventBlockingSync)) == 0, cudaErrorInvalidValue,
            "unknown flags for an event");
    computer().events.push_back({.gpu = current_ordinal(), .timed = (flags & cudaEventDisableTiming) == 0});
    *event = reinterpret_cast<cudaEvent_t>(&computer().events.back());
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&] { event_of(event).destroyed = true; });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return runtime_call([&] {
    Event& event = event_of(handle);
    Stream& recorded = uncaptured(stream);
    require(event.gpu == recorded.gpu, cudaErrorInvalidResourceHandle,
            "the event and the stream are of different GPUs");
    computer().queues.push(recorded, {.run = [&event] { event.time = std::chrono::steady_clock::now(); }});
    event.moment = recorded.end();
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&] {
    if (const auto moment = event_of(event).moment; moment && !moment->has_passed()) wait_for(*moment);
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (!is_host_thread()) {  // A watchdog's polls must not decide when work runs.
    return looking_call([&] {
      const auto moment = event_of(event).moment;
      require(!moment || moment->has_passed(), cudaErrorNotReady, "the work has not finished");
    });
  }
  return runtime_call([&] {
    if (const auto moment = event_of(event).moment) require_passed(*moment);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call([&] {
    for (const Event* event : {&event_of(start), &event_of(end)}) {
      require(event->timed && event->moment, cudaErrorInvalidResourceHandle, "the event is untimed, or not recorded");
      require_passed(*event->moment);
    }
    *milliseconds = std::chrono::duration<float, std::milli>(event_of(end).time - event_of(start).time).count();
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
