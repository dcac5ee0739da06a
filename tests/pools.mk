# The versions of Python and of gperftools whose heaps are walked. 2.7 is there to be refused.

PYTHONS := 3.9 3.10 3.12 3.13 3.14 3.15
GPERFTOOLS := 2.7 2.9.1 2.17.2 2.18.1

test-runtimes: $(PYTHONS:%=$(BUILD)/runtimes/python-%/installed) \
	$(GPERFTOOLS:%=$(BUILD)/runtimes/gperftools-%/installed)
