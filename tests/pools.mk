# The versions of Python and of gperftools whose heaps are walked. 2.7 is there to be refused.

PYTHONS := 3.9 3.10 3.12 3.13 3.14 3.15
GPERFTOOLS := 2.7 2.9.1 2.17.2 2.18.1

test-runtimes: $(PYTHONS:%=$(BUILD)/runtimes/python-%/installed) \
	$(GPERFTOOLS:%=$(BUILD)/runtimes/gperftools-%/installed)

# For the tests of Python's frames. The two pinned libraries have known leaks.
PACKAGE_python-3.13t := python-freethreading=3.13
PACKAGE_python-3.14t := python-freethreading=3.14
PACKAGE_python-libraries := python=3.12 numpy=2.3.1 ujson=5.10 pandas flask memray

test-runtimes: $(addprefix $(BUILD)/runtimes/python-,3.13t/installed 3.14t/installed libraries/installed)
