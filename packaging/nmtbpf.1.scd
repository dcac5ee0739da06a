nmtbpf(1)

# NAME

nmtbpf - Native Memory Tracking for any Linux process, from outside

# SYNOPSIS

*nmtbpf top* [*-b*] [*-d* _TIME_] [*--json* _FILE_]++
*nmtbpf* *-p* _PID_[,_PID_...] [*--follow*] [_OPTION_...]++
*nmtbpf* (*--cgroup* _PATH_ | *--unit* _NAME_) [_OPTION_...]++
*nmtbpf* [_OPTION_...] *--* _CMD_ [_ARG_...]++
*nmtbpf report* (_FILE_ | _DIR_) [_OPTION_...]++
*nmtbpf diff* _OLD_ _NEW_ [_OPTION_...]++
*nmtbpf diff* _DIR_ [*--from* _MOMENT_] [*--to* _MOMENT_] [_OPTION_...]++
*nmtbpf check* _FILE_... *--config* _FILE_ [_OPTION_...]++
*nmtbpf limits* _FILE_... [*--baseline* _FILE_]++
*nmtbpf heap* (*-p* _PID_ | _FILE_) [_OPTION_...]++
*nmtbpf inspect* *-p* _PID_ [_OPTION_...]++
*nmtbpf doctor* [*-p* _PID_]

# DESCRIPTION

nmtbpf shows where a process's memory goes: by category, by call site and over
time. It traces allocator calls and mappings with eBPF, so the target needs no
flag, no preloaded library and no restart. The categories' resident bytes add up
to the process's RSS.

Its probes are breakpoints in the target's code, which a program that checks its
own code can see. They are removed when nmtbpf ends or is suspended. A launched
command is held for a moment at an exec, a library load and its exit.

With *-p* it attaches to a running process. On a terminal it shows a live view,
where *?* lists the keys; otherwise it prints a summary each interval. It ends
when the target exits, after *--duration*, or on SIGINT or SIGTERM.

After *--* it launches a command, tracks it from its first instruction, and
prints a summary on stderr when it exits. The command keeps its standard streams,
environment, signals and exit status, and runs as the user who called sudo.

Tracking needs root, or the capabilities that *nmtbpf doctor* names. Sizes are in
powers of 1024. A figure after a *~* is an estimate from sampling.

# COMMANDS

*top* [*-b*]
	List the host's processes and cgroups by memory, growth and time to their
	limit, without probes. Enter attaches to one. With *-b*, or off a terminal, it
	watches for *--duration* (default 10s) and prints the lists once, as SIGUSR1
	also does. For root on a terminal, plain *nmtbpf* does the same as *nmtbpf top*.

*report* _FILE_
	Print a saved report, or convert it to other outputs. *-* reads stdin. Given the
	folder of a recording, tell what grew, when and why; with *--at*, take the report
	of that moment.

*diff* _OLD_ _NEW_
	Show what grew and shrank between two reports or inspections. Sites, types and
	holders are matched by name. Given the folder of a recording, compare two of its
	moments.

*check* _FILE_...
	Hold a saved run, or its shards together, against the limits of *--config*.

*limits* _FILE_...
	Print a config that these runs pass, with room for their spread. With
	*--baseline*, its limits are on growth.

	Each program gets limits on its malloc peak, its count of allocations and what
	it leaves at exit, which stays 0 if it was. The room is twice the spread, and at
	least 10%, or 2% of growth. A count that three runs agree on may grow by 4 calls
	and by no block left at exit. *resident_peak* is added where malloc cannot be
	judged or much lies outside it, and *pss_peak* for a program that forks workers.
	The system's programs, such as make, are left out unless there are no others.

*heap* (*-p* _PID_ | _FILE_)
	Show how full a heap's pages are, and what could be reclaimed, without
	probes. _FILE_ is a Boost.Interprocess segment. The exit status is 1 if no heap
	can be read, or if the file is damaged.

*inspect* *-p* _PID_
	Say what the heap's blocks are, which variable or thread holds them, and which
	are lost. It sets no probe, and does not stop the process.

*doctor* [*-p* _PID_]
	Say what this kernel, these privileges and this target allow.

*report*, *diff*, *check*, *limits* and *heap* _FILE_ need no privileges. *heap*
and *inspect* need them only for another user's process, and *top* only to attach.

# OPTIONS

A _TIME_ reads 500ms, 2, 2s, 5m or 1h, and is at least 10ms. An option that does
not apply to the command is an error.

## Tracking

*-p*, *--pid* _PID_
	The running process to look at. Tracking takes several, with commas between.

*--cgroup* _PATH_
	Track every process of a cgroup, present and future. The run ends once that
	has been empty for 10 s. _PATH_ is a folder, or as in /proc/PID/cgroup.

*--unit* _NAME_
	The same, for the cgroup of a running systemd unit.

*-i*, *--interval* _TIME_
	The refresh period. Default 1s.

*-d*, *--duration* _TIME_
	Detach, or end *top*, after this long. A launched command is still waited for.

*--mode* _MODE_
	*exact* traces every allocator call. *burst* traces them in short windows,
	and estimates the malloc figures. *auto* is exact until that costs more than
	*--max-overhead*, and then changes to bursts. *maps* traces mappings alone.
	Default *auto* with *-p*; *exact* with a launched command or with limits.

*--max-overhead* _PCT_
	What *auto* and *burst* may cost the target, as a percentage of one core.
	Default 5, from 0.1 to 100. For an attached set it covers all processes, and
	nmtbpf's own work.

*--depth* _N_
	Frames kept for each site. Default 32, at most 256.

*--max-blocks* _N_
	Live blocks that can be tracked. Default 4194304, at most 134217728. Further
	blocks are counted as lost.

*--follow*
	Track child processes too, present and future.

*--max-processes* _N_
	Processes tracked at once. Default 256, at most 1024. When attached, those
	are the largest.

*--small-objects*
	Set PYTHONMALLOC=malloc for a launched command, so that the malloc figures and their
	limits cover all of Python's objects.

*--user* _NAME_
	Launch the command as this user, given by name or number.

*--ready-file* _FILE_
	Create this file once every probe is live and the first scan is done. One left
	by an earlier run is removed first.

## Summaries

*-b*, *--batch*
	Plain summaries, even on a terminal.

*-q*, *--quiet*
	No summaries. Errors and a verdict other than a pass are still printed, as is
	a pass of a malloc limit when far more grew outside malloc.

*--detail*
	List call sites, files and threads under their categories. In a diff, show whole
	stacks. Of an inspection, show whole names, and more types under each holder.

*--at* _MOMENT_
	The moment that sites, profiles and a diff describe: *end* (default), or
	*peak*, that of malloc bytes, which needs exact mode. Of a recording: its last
	snapshot, its highest, or the nearest to a time. That is RFC 3339, a local 14:05
	or 14:05:30, or -10m from the end.

*--from* _MOMENT_
	Where the span of a recording starts that *diff* compares. Default: its start.

*--to* _MOMENT_
	Where that span ends. Default: the recording's end.

*--top* _N_
	The length of each list. Default 10. *all* also shows whole stacks.

*--scale* _UNIT_
	*B*, *KB*, *MB* or *GB*. Default KB.

*--preview*
	Show the first bytes of a few blocks of each type. Without it no output holds
	the target's data.

## Outputs

Every output is checked before tracking starts. A file is replaced atomically at
the end, on SIGUSR1 and every *--save-every*, and a symlink at its name is not
followed. If that fails, the previous file stays whole and tracking goes on; a
failure at the end fails the run.

*-* is stdout, except with a launched command. Summaries then go to stderr, and
*report* prints none. Stdout, pipes and devices are written only at the end and on
SIGUSR1.

*--json* _FILE_
	The whole report, from which every other output can be made later. A name
	that ends in .gz is compressed, and a large report's small sites are then folded
	into rows that keep the totals. Every command reads gzip, whatever the name.

*--html* _FILE_
	One self-contained page, with findings, charts and a flame graph.

*--pprof* _FILE_
	Malloc sites as a heap profile for pprof, with Go's four sample types and the
	tags *category*, *program* and *pid*. Its totals are those of all processes. In
	an attached set, this and *--folded* count nothing as in use by one that has
	ended while others run.

*--folded* _FILE_
	Live malloc bytes as folded stacks, for flame graph tools. A ; in a name becomes
	a :. With several processes each stack starts with PROGRAM-PID, or when attached
	with PROGRAM, so that workers are joined.

*--png* _FILE_
	A heat map of the first 16 heaps' pages, from *heap* or *report*.

*--metrics* _FILE_
	Metrics in Prometheus's text format.

*--listen* [_ADDR_:]_PORT_
	Serve /metrics, /report.json, /report.html and /debug/pprof/heap over HTTP,
	on loopback unless _ADDR_ is given, as in 10.0.0.5, [::1] or 0.0.0.0. Host names
	are not looked up. Port 0 takes any that is free, and prints it on stderr. A
	request during the attach waits for the first report. There is no
	authentication, and reports hold the target's command line and addresses.

*--record* _DIR_
	Add a snapshot, which is a compressed report, to this folder at the start, every
	*--save-every*, on SIGUSR1 and at the end. The folder is made if need be, and an
	earlier recording in it is carried on.

*--keep* _SIZE_
	Thin the recording to this size, and to 2,048 snapshots. Old ones go first; peaks,
	triggered ones and OOM kills go last. Default 256MiB.

*--save-every* _TIME_
	Rewrite the files this often, so that they outlive nmtbpf. Until the end,
	the small sites of a large report are folded. Default 10s when
	attached or recording, and otherwise never.

*--trigger* _CONDITION_
	Take a full snapshot, with an inspection, when a refresh finds
	*'resident>2GiB'*, *'room<10%'*, *'room<200MiB'* or *'growth>5MiB/s'* (or
	*/min*), and say so on stderr. Quote it for the shell. It is armed again once
	the condition has cleared. The snapshot goes in the recording; without
	*--record* it is written and printed as on SIGUSR1. Up to 16 may be given.

## Rules and limits

*--config* _FILE_
	Category rules and limits. See *CONFIGURATION*.

*--baseline* _FILE_
	The report that limits on growth refer to. Give it once for each shard.

*--markdown* _FILE_
	The verdict, for a pull request or a job's summary, within GitHub's 65,536
	characters. It is written only at the end, as is *--junit*.

*--junit* _FILE_
	The verdict as JUnit's XML, with a test case for each process: a failure if it
	exceeds a limit, and an error if it cannot be judged.

## Perf maps

*--perf-map* _FILE_
	Where the names of JIT code go. Default /tmp/perf-PID.map, once a JIT is
	recognised.

*--no-perf-map*
	Write no perf map.

*--perf-map-instructions*
	For box64: an entry for each guest instruction, instead of each block.

## Information

*-h*, *--help*
	Show the commands and options.

*-V*, *--version*
	Show the version.

# CONFIGURATION

```
[total]
process = test_*           ; the programs that limits apply to
malloc_peak = 100 MiB
malloc_live = 0            ; nothing is left at the end
own_pools = luajit         ; its own mappings hide no malloc
new_programs = pass        ; when the baseline lacks them

[program test_big]
malloc_peak = 1 GiB        ; instead of the total's

[suppress]
function = init_tables     ; or module: known leaks

[category Parser]
function = parse_*, lex_*  ; or module, or thread
malloc_peak = +5%, 64 KiB  ; over --baseline: whichever is more

[category libcrypto]
ignore = true              ; left out of the total's malloc_live
```

The limits are *malloc_peak*, *malloc_live*, *malloc_live_count*,
*malloc_lost*, *malloc_lost_count*, *malloc_allocated*,
*malloc_allocated_count*, *committed_peak* and *resident_peak*. Lost blocks are
those that no pointer leads to at a launched process's exit. *[family]* takes
*pss_peak*.

A limit is an amount, such as 4096 or 1.5 GB, or growth over the baseline: +5%,
+64 KiB, or the larger of both. K, KB and KiB all mean 1024, and likewise M, G and
T. A count takes no unit, and 1,500 is refused, since it could be read in two ways.

Keys with globs take several, parted by commas outside brackets, and may be
repeated. Quotes are optional, and a colon may stand for the =. A comment starts
with ; or #, at the start of a line or after a space, but not with # before a
digit. Case matters only in names and patterns. The file is UTF-8, with any line
endings. It may have 1 MiB of text, 128 categories with rules, 32 thread patterns,
and 4096 each of patterns and limits.

These are errors, which give their line: an unknown section or key, a bad value, a
limit that is set twice, one on growth without *--baseline*, and one on a category
that neither a rule nor the report defines. So is a rule or a *process* that
matches nothing, unless the file sets no limit; that is then a warning, as it
always is for *[program]* and *[suppress]*.

# TERMINALS

The live view opens if stdin and stdout are a terminal that can move its cursor,
nmtbpf is in the foreground, and no output goes to stdout. It needs 40 columns and
10 rows. Error messages wait until it closes, unless stderr is redirected.

Beside the keys that *?* lists, there are htop's: F1 for help, F2 to save, F3 and F4
to filter, F5 for the tree of *top*, F6, < and > to sort, and F10 to quit. Ctrl-L
redraws. After Ctrl-Z and *bg*, tracking goes on without the view until *fg*. Hold
Shift to select text with the mouse.

The terminal is restored on exit, on Ctrl-Z and on a crash. After SIGKILL, run
*reset*.

# EXIT STATUS

*0*
	Done, and every limit was met.

*1*
	Failed.

*2*
	Bad usage or config.

*3*
	A limit was exceeded.

*4*
	The limits could not be judged: the data is incomplete or estimated.

With a launched command, the first that applies: 2; 125 if nmtbpf itself failed,
126 if the command cannot be run, 127 if it is not found; the command's own
failure, with 128+N for signal N; 3; 4.

# ENVIRONMENT

*SUDO_UID*, *SUDO_GID*
	Who runs a launched command, and owns the output files.

*NO_COLOR*
	Turns colour off. sudo drops it, so write *sudo NO_COLOR=1 nmtbpf*. Without it a
	heat map needs 256 colours.

*LC_ALL*, *LC_CTYPE*, *LANG*
	Unless the locale is UTF-8, only ASCII is drawn. One that is not installed
	counts as C.UTF-8.

*DEBUGINFOD_URLS*
	The servers to ask for debug files. Without it nothing is downloaded.

*DEBUGINFOD_CACHE_PATH*
	Where those are kept. Default ~/.cache/debuginfod_client of whoever ran sudo.

*DEBUGINFOD_MAXSIZE*
	The bytes at which a download is ended. Default 2 GB.

# EXAMPLES

Watch a service, and keep a page of what was found:

```
sudo nmtbpf -p 4242 --html service.html
```

List the call sites of a whole run:

```
sudo nmtbpf --detail -- sqlite3 :memory: 'select 1'
```

Fail a build whose tests exceed their limits:

```
sudo nmtbpf -q --follow --config limits.ini -- make check
```

# SEE ALSO

*perf*(1), *jcmd*(1), *malloc_trim*(3)

The full manual is in share/doc/nmtbpf under the installation's prefix.
