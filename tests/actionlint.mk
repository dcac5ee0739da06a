# The manual's workflow is held against actionlint, which Debian lacks.
test-runtimes: $(BUILD)/runtimes/actionlint/installed
