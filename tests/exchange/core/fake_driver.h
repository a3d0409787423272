// A CUDA driver whose streams advance by hand. It notes each misuse that would harm a real program.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "exchange/driver.h"

namespace jaxgpu {

class FakeDriver : public Driver {
 public:
  static constexpr Stream kLegacy = {0, Stream::kLegacy}, kPerThread = {0, Stream::kPerThread};
  // A graph, a clone or an executable: whatever holds user objects.
  using Graph = std::vector<std::shared_ptr<void>>;

  // Runs, with the lock held, before each driver call. It may throw DriverError.
  using Hook = std::function<void(int call)>;
  void set_hook(Hook hook) {
    const std::lock_guard lock(mutex_);
    hook_ = std::move(hook), calls_ = 0;
  }
  int calls() { return locked(calls_); }
  std::vector<std::string> faults() { return locked(faults_); }
  std::set<Range> pinned() { return locked(pinned_); }
  int events_created() { return locked(events_created_); }

  // ---- What the rest of a program does.

  Stream add_stream(bool blocking) {
    const std::lock_guard lock(mutex_);
    const Stream stream = {0, 100 + streams_.size()};
    streams_[stream.handle].blocking = blocking;
    return stream;
  }

  // Returns a ticket for `has_finished`.
  int launch(Stream stream) {
    const std::lock_guard lock(mutex_);
    return ++streams_[stream.handle].launched;
  }

  void finish(Stream stream) {
    const std::lock_guard lock(mutex_);
    streams_[stream.handle].finished = streams_[stream.handle].launched;
  }

  bool has_finished(Stream stream, int ticket) {
    const std::lock_guard lock(mutex_);
    return streams_[stream.handle].finished >= ticket;
  }

  void begin_capture(Stream stream) {
    const std::lock_guard lock(mutex_);
    streams_[stream.handle].capture = ++captures_;
  }

  Graph end_capture(Stream stream) {
    const std::lock_guard lock(mutex_);
    streams_[stream.handle].capture = 0;
    return std::move(streams_[stream.handle].graph);
  }

  void synchronize_device() {
    const std::lock_guard lock(mutex_);
    if (any_capture(false)) faults_.push_back("a device synchronisation destroyed a capture");
  }

  // What an owner's deleter may do.
  void free_memory() {
    const std::lock_guard lock(mutex_);
    check_mode("a free");
  }

  void note_fault(const std::string& fault) {
    const std::lock_guard lock(mutex_);
    faults_.push_back(fault);
  }

  // ---- The driver.

  int exchange_capture_mode(int mode) override {
    const auto call = enter();
    return std::exchange(mode_, mode);
  }

  bool is_capturing(Stream stream) override {
    const auto call = enter();
    return stream == kLegacy ? any_capture(true) : streams_[stream.handle].capture != 0;
  }

  bool is_idle(Stream stream) override {
    const auto call = enter();
    check_mode("a stream query");
    const StreamState& state = streams_[stream.handle];
    if (state.capture) faults_.push_back("a query destroyed its stream's capture");
    return state.finished == state.launched;
  }

  Stream create_stream(int, bool blocking) override {
    const auto call = enter();
    return add_stream(blocking);
  }

  Event create_event(int device) override {
    const auto call = enter();
    ++events_created_;
    return {device, events_.emplace_back(std::make_unique<EventState>()).get()};
  }

  void record(Event event, Stream stream) override {
    const auto call = enter();
    if (stream == kLegacy && any_capture(true)) {
      faults_.push_back("an event on the legacy stream destroyed a capture");
    }
    // The per-thread stream of the caller is not the one that any test launches on.
    EventState state = {{}, streams_[stream.handle].capture};
    for (const auto& [handle, other] : streams_) {
      const bool own = handle == stream.handle && stream != kPerThread;
      const bool implied = stream == kLegacy
                               ? other.blocking || handle == Stream::kPerThread
                               : handle == Stream::kLegacy && streams_[stream.handle].blocking;
      if (own || implied) state.waits_for[handle] = other.launched;
    }
    *static_cast<EventState*>(event.handle) = state;
  }

  bool is_done(Event event) override {
    const auto call = enter();
    check_mode("an event query");
    const EventState& state = *static_cast<EventState*>(event.handle);
    if (state.capture) {
      for (const auto& [handle, stream] : streams_) {
        if (stream.capture == state.capture)
          faults_.push_back("a query destroyed its event's capture");
      }
      throw DriverError("captured event");
    }
    for (const auto& [handle, ticket] : state.waits_for) {
      if (streams_[handle].finished < ticket) return false;
    }
    return true;
  }

  void wait(Stream stream, Event event) override {
    const auto call = enter();
    if (static_cast<EventState*>(event.handle)->capture) faults_.push_back("joined a capture");
    if (stream == kLegacy ? any_capture(true) : streams_[stream.handle].capture != 0) {
      faults_.push_back("a wait destroyed a capture");
    }
  }

  void* create_user_object(int, Owner owner) override {
    const auto call = enter();
    return new std::shared_ptr<void>(owner.context, owner.release);
  }

  void move_to_captured_graph(void* object, Stream stream) override {
    const auto call = enter();
    if (!streams_[stream.handle].capture) throw DriverError("not capturing");
    const std::unique_ptr<std::shared_ptr<void>> reference(
        static_cast<std::shared_ptr<void>*>(object));
    streams_[stream.handle].graph.push_back(*reference);
  }

  void release_user_object(int, void* object) override {
    enter().unlock();
    delete static_cast<std::shared_ptr<void>*>(object);
  }

  void pin(int, Range range) override {
    const auto call = enter();
    check_mode("pinning");
    for (const Range other : pinned_) {
      if (other.begin < range.end && range.begin < other.end) throw DriverError("already pinned");
    }
    if (range.begin >= range.end) faults_.push_back("pinned nothing");
    pinned_.insert(range);
  }

  void unpin(int, uintptr_t begin) override {
    const auto call = enter();
    check_mode("unpinning");
    if (!std::erase_if(pinned_, [&](Range range) { return range.begin == begin; })) {
      faults_.push_back("unpinned what was not pinned");
    }
  }

  std::optional<Range> pinned_range(int, uintptr_t address) override {
    const auto call = enter();
    for (const Range range : pinned_) {
      if (range.begin <= address && address < range.end) return range;
    }
    return std::nullopt;
  }

  int device_of(uintptr_t) override { return 0; }
  std::optional<int> locate(uintptr_t) override { return 0; }
  bool is_mapped(uintptr_t) override { return true; }

  void synchronize(Event event) override {
    const auto call = enter();
    check_mode("waiting for an event");
    for (const auto& [handle, ticket] : static_cast<EventState*>(event.handle)->waits_for) {
      streams_[handle].finished = std::max(streams_[handle].finished, ticket);
    }
  }

 private:
  struct StreamState {
    bool blocking = false;
    int launched = 0, finished = 0;
    int capture = 0;
    Graph graph;
  };
  struct EventState {
    std::map<uintptr_t, int> waits_for;
    int capture;
  };

  std::unique_lock<std::recursive_mutex> enter() {
    std::unique_lock lock(mutex_);
    const int call = calls_++;
    if (hook_) hook_(call);
    return lock;
  }

  template <class T>
  T locked(const T& value) {
    const std::lock_guard lock(mutex_);
    return value;
  }

  bool any_capture(bool blocking_only) const {
    for (const auto& [handle, stream] : streams_) {
      if (stream.capture && (stream.blocking || !blocking_only)) return true;
    }
    return false;
  }

  void check_mode(const std::string& what) {
    if (mode_ != kRelaxed && any_capture(false)) faults_.push_back(what + " destroyed a capture");
  }

  static inline thread_local int mode_ = 0;
  std::recursive_mutex mutex_;
  std::map<uintptr_t, StreamState> streams_;
  std::vector<std::unique_ptr<EventState>> events_;
  std::vector<std::string> faults_;
  std::set<Range> pinned_;
  Hook hook_;
  int calls_ = 0, captures_ = 0, events_created_ = 0;
};

}  // namespace jaxgpu
