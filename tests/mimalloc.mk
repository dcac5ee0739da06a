# mimalloc 3, and the programs that carry a copy of their own.

PACKAGE_python-freethreading-3.14 := python-freethreading=3.14
PACKAGE_pyarrow-core-20 := pyarrow-core=20
PACKAGE_pyarrow-core-25 := pyarrow-core=25
MIMALLOC_RUNTIMES := mimalloc-3.1.5 mimalloc-3.2.8 mimalloc-3.3.2 mimalloc-3.4.1 \
	python-freethreading-3.14 pyarrow-core-20 pyarrow-core-25

$(BUILD)/runtimes/mimalloc-sid:
	tests/runtimes/unpack-debian sid libmimalloc3 $@

test-runtimes: $(MIMALLOC_RUNTIMES:%=$(BUILD)/runtimes/%/installed) $(BUILD)/runtimes/mimalloc-sid
