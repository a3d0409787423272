# Builds the real handlers and kernels for the CPU. Needs OUT, a folder, and XLA, jaxlib's headers.
FFI := ../../ffi
VPATH := $(FFI)
# A GPU faults on a misaligned access, where a CPU would let it pass.
FLAGS := -std=c++20 -O1 -fPIC -MMD -MP -fno-strict-aliasing -I. -I$(FFI) -isystem $(XLA) \
  -fsanitize=alignment -fno-sanitize-recover=all
ifneq ($(ASAN),)
# It cannot follow the fibres' stacks, and checks that are calls compile faster.
FLAGS += -g1 -fsanitize=address --param asan-stack=0 --param asan-instrumentation-with-call-threshold=0
endif
SOURCES := runtime.cc $(patsubst $(FFI)/%,%,$(wildcard $(FFI)/kernels/*.cu $(FFI)/handlers/*.cc))
OBJECTS := $(SOURCES:%=$(OUT)/%.o)

$(OUT)/emulator.so: $(OBJECTS)
	$(CXX) -shared -fsanitize=alignment -Wl,-Bsymbolic $^ -o $@

$(OUT)/handlers/%.o: FLAGS += -include no_stream.h
$(OUT)/%.o: %
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@

-include $(OBJECTS:.o=.d)
