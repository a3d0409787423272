// Pinning against the fake driver, as seeded property tests over views of any rank and strides.
#include "exchange/pins.h"

#include <algorithm>
#include <array>
#include <random>

#include "world.h"

namespace jaxgpu {
namespace {

constexpr uintptr_t kBase = uintptr_t{1} << 40;

struct View {
  uintptr_t address;
  int64_t item_bytes;
  std::vector<int64_t> shape, strides;

  // Strides are of either sign, and may be zero, overlapping, dense or far apart.
  View(std::mt19937& random, int rank)
      : address(kBase + random() % 400'000), item_bytes(1 << random() % 4) {
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t scale = std::array{0, 1, 8, 300, 40'000, 300'000}[random() % 6];
      shape.push_back(random() % 16 ? 1 + random() % 3 : 0);
      strides.push_back(scale * (static_cast<int>(random() % 7) - 3));
    }
  }

  std::vector<Range> hunks() const { return hunks_of(address, item_bytes, shape, strides); }

  std::vector<uintptr_t> elements() const {
    std::vector<uintptr_t> found = {address};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const uintptr_t start : std::exchange(found, {})) {
        for (int i = 0; i < shape[axis]; ++i) found.push_back(start + i * strides[axis]);
      }
    }
    return found;
  }

  template <class Ranges>
  bool is_within(const Ranges& ranges) const {
    return std::ranges::all_of(elements(), [&](uintptr_t next) {
      const uintptr_t end = next + item_bytes;
      for (const Range range : ranges) {
        if (range.begin <= next && next < range.end) next = range.end;
      }
      return next >= end;
    });
  }
};

struct Pinning : World<> {
  Pins pins{driver, queue};

  Lease* pin(const View& view) { return pins.pin(0, view.hunks(), owner()); }
  ~Pinning() { check_all_released_once(), check_no_fault(); }

  void fail_calls(int first, int length) {
    driver.set_hook([=](int call) {
      if (call >= first && call < first + length) throw DriverError("injected");
    });
  }
};

void hunks_cover_a_view_and_stay_inside_it() {
  std::mt19937 random(0);
  size_t most = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const View view(random, trial % 6);
    const std::vector<Range> hunks = view.hunks();
    const std::vector<uintptr_t> elements = view.elements();
    CHECK(view.is_within(hunks) && hunks.empty() == elements.empty());
    for (size_t i = 0; i < hunks.size(); ++i) {
      CHECK(std::ranges::count(elements, hunks[i].begin));
      CHECK(std::ranges::count(elements, hunks[i].end - view.item_bytes));
      CHECK(i == 0 || hunks[i - 1].end < hunks[i].begin);
    }
    most = std::max(most, hunks.size());
  }
  CHECK(most > 8);
}

void hunks_worked_out_by_hand() {
  using Hunks = std::vector<Range>;
  CHECK((hunks_of(1000, 4, {3, 5}, {-40, 8}) == Hunks{{920, 1036}}));
  CHECK((hunks_of(64, 1, {2, 10}, {1'000'000, 1}) == Hunks{{64, 74}, {1'000'064, 1'000'074}}));
  CHECK(hunks_of(64, 1, {1 << 30, 1 << 10}, {1 << 20, 1}).size() == 1);
}

// Beside an overlapping use and a pin of someone else's, and during a capture. A failure of
// several calls also hits the undoing.
void a_failure_at_every_step_of_pinning_leaves_what_was() {
  std::mt19937 random(1);
  int failures = 0;
  for (int trial = 0; trial < 48; ++trial) {
    const View earlier(random, 2), view(random, trial % 6);
    Pinning w;
    if (trial % 4 == 0 && !view.hunks().empty()) {
      const uintptr_t begin = view.hunks()[0].begin;
      w.driver.pin(0, {begin - 9, begin + 1});
    }
    const std::set<Range> theirs = w.driver.pinned();
    Lease* other = nullptr;
    throws([&] { other = w.pin(earlier); });
    CHECK(w.flush());
    w.driver.begin_capture(w.side);
    const std::set<Range> before = w.driver.pinned();
    Lease* lease = nullptr;
    for (int step = 0; !lease; ++step) {
      const int length = step % 2 ? 3 : 1;
      w.fail_calls(step / 2, length);
      if (!throws([&] { lease = w.pin(view); })) break;
      CHECK(length > 1 || w.driver.pinned() == before);
      CHECK(w.flush() && w.driver.pinned() == before);
      ++failures;
    }
    w.driver.set_hook({});
    CHECK(view.is_within(w.driver.pinned()));
    if (other) ReleaseQueue::drop(other);
    CHECK(w.flush() && view.is_within(w.driver.pinned()));
    ReleaseQueue::drop(lease);
    CHECK(w.flush() && w.driver.pinned() == theirs);
  }
  CHECK(failures > 400);
}

void a_failure_at_every_step_of_unpinning_keeps_the_owner_and_is_retried() {
  std::mt19937 random(2);
  for (int trial = 0; trial < 36; ++trial) {
    const View view(random, trial % 6);
    const int hunks = view.hunks().size();
    Pinning w;
    w.driver.begin_capture(w.side);
    for (int step = 0; step <= hunks; ++step) {
      Lease* lease = w.pin(view);
      w.fail_calls(step, 1 << 30);
      ReleaseQueue::drop(lease);
      CHECK(eventually([&] { return w.queue.stats().failing == 1; }));
      // The first call sets the capture mode, and each of the others unpins a hunk.
      CHECK(std::ssize(w.driver.pinned()) == hunks - std::max(step - 1, 0));
      CHECK(w.memories.back().releases == 0);
      w.driver.set_hook({});
      CHECK(w.flush() && w.driver.pinned().empty() && w.queue.stats().failing == 0);
    }
  }
}

void a_pin_of_someone_elses_in_the_middle_is_an_error() {
  Pinning w;
  w.driver.pin(0, {5000, 6000});
  CHECK(throws([&] { w.pins.pin(0, {{100, 200}, {4000, 7000}}, w.owner()); }));
  CHECK((w.driver.pinned() == std::set<Range>{{5000, 6000}}));
}

void unpinning_waits_for_copies_in_flight() {
  Pinning w;
  Lease* lease = w.pins.pin(0, {{100, 200}}, w.owner({w.side}));
  w.queue.keep_alive({ReleaseQueue::drop, lease}, w.side);
  w.let_it_run(20);
  CHECK(w.driver.pinned().size() == 1);
  w.finish_all();
  CHECK(eventually([&] { return w.driver.pinned().empty(); }));
}

void threads_share_overlapping_ranges() {
  Pinning w;
  {
    std::vector<std::jthread> threads;
    for (int seed = 0; seed < 6; ++seed) {
      threads.emplace_back([&, seed] {
        std::mt19937 random(seed);
        for (int trial = 0; trial < 200; ++trial) {
          const View view(random, trial % 4);
          Lease* lease = w.pins.pin(0, view.hunks(), {[](void*) {}, nullptr});
          CHECK(view.is_within(w.driver.pinned()));
          ReleaseQueue::drop(lease);
        }
      });
    }
  }
  CHECK(w.flush() && w.driver.pinned().empty());
}

}  // namespace
}  // namespace jaxgpu

int main() {
  RUN(hunks_cover_a_view_and_stay_inside_it);
  RUN(hunks_worked_out_by_hand);
  RUN(a_failure_at_every_step_of_pinning_leaves_what_was);
  RUN(a_failure_at_every_step_of_unpinning_keeps_the_owner_and_is_retried);
  RUN(a_pin_of_someone_elses_in_the_middle_is_an_error);
  RUN(unpinning_waits_for_copies_in_flight);
  RUN(threads_share_overlapping_ranges);
}
