# make install, make uninstall and make deb.

PREFIX ?= /usr/local
STRIP ?= strip
ROOT = $(DESTDIR)$(PREFIX)

# Each file as SOURCE:PLACE, with its place under PREFIX.
SHIPPED = \
	$(BUILD)/nmtbpf.1:share/man/man1/nmtbpf.1 \
	packaging/completions/nmtbpf.bash:share/bash-completion/completions/nmtbpf \
	packaging/completions/_nmtbpf:share/zsh/$(ZSH_FOLDER)/_nmtbpf \
	packaging/systemd/nmtbpf@.service:lib/systemd/system/nmtbpf@.service \
	packaging/prometheus/alerts.yml:share/nmtbpf/alerts.yml \
	docs/report.schema.json:share/nmtbpf/report.schema.json \
	$(foreach file,$(wildcard *.md docs/*.* docs/*/*),$(file):share/doc/nmtbpf/$(file))
ZSH_FOLDER := site-functions

shipped = $(foreach pair,$(SHIPPED),$(word $(1),$(subst :, ,$(pair))))

.PHONY: install uninstall deb

$(BUILD)/nmtbpf.1: packaging/nmtbpf.1.scd
	@command -v scdoc >/dev/null || { \
		echo "scdoc is missing. On Debian: sudo packaging/install-packages build" >&2; exit 1; }
	@mkdir -p $(@D)
	scdoc < $< > $@

install: $(BUILD)/nmtbpf $(call shipped,1)
	install -D -m 755 $< "$(ROOT)/bin/nmtbpf"
	@set -e; for pair in $(SHIPPED); do install -D -m 644 $${pair%:*} "$(ROOT)/$${pair#*:}"; done

uninstall:
	@set -e; for place in bin/nmtbpf $(call shipped,2); do rm -f "$(ROOT)/$$place"; done
	rm -rf "$(ROOT)/share/nmtbpf" "$(ROOT)/share/doc/nmtbpf"

# Debian's zsh looks in site-functions only under /usr/local.
deb: $(BUILD)/nmtbpf $(call shipped,1)
	rm -rf $(BUILD)/deb
	$(MAKE) install DESTDIR=$(BUILD)/deb/debian/nmtbpf PREFIX=/usr ZSH_FOLDER=vendor-completions
	$(STRIP) --remove-section=.comment $(BUILD)/deb/debian/nmtbpf/usr/bin/nmtbpf
	packaging/make-deb $(BUILD)/deb $(VERSION) $(ARCH) $(if $(STATIC),static,shared) $(BUILD)
