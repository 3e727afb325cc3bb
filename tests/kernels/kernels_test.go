//go:build kernels

// Package kernels_test boots other kernels under qemu, with cgroup v2, and runs
// black-box tests there. Run it with make test-kernels.
package kernels_test

import (
	"flag"
	"strings"
	"testing"
)

// Emulation is slow. So each test runs only in the way that the kernel's default
// mount works, unless the line says otherwise, and the largest are left to the host.
var guestTests = flag.String("guest", `
	core -seeds 1 -test.skip 'TreeDeeper|KilledConnections|EmptyOrphans|OneKeptLink|LargeSet|/cached|/userns|/^job$|//cached|//userns'
	core -test.run 'InstantRestart|CrashLoop|Statfs|Inherited' -test.skip '/passthrough|/^job$'
	apps -test.run 'TestScript|Checkpoint' -test.skip '/cached|/userns'
	watch -test.run WholeMachine -test.parallel 1
	sandbox -test.run 'Collected|SIGKILL'`, "test packages to run in the guest, one a line, with their flags")

// For want of time each of these two runs on one kernel, unless the flag says otherwise.
const (
	faultTests = `
	faults -kills 10 -steps 300 -calm 900ms -test.skip 'ExactlyOne|NewestNames|KeepsNothing|CrashLoop|Hung|UpgradeUnderLoad|AndComesBack|UnpinOfAnOrphan|CannotUseUp|/cached|/userns|//cached|//userns'`
	watchTests = `
	watch -test.skip 'TestFleet|Flood|WholeMachine|TooOld|RootOnFUSE|AlsoACache|TitleOf|StatusSays|NoContainerEnds|Lookalike|MayAnnounce|RemovesNothingThat|WatcherSoak|OddRequests|TestStuck|IdleConn|AmongContainers|ShortLife|OwnTmpfs|ReportedRead|ReportCounts|TestJobs|EndsUnseen|UnderADeadWorker|NeverSeen|HasMovedOn|ReplaceUnderLoad|LastOpenOfADeadWriter|/^job$'`
)

var allOnBoth = flag.Bool("both", false, "run the fault and the watch tests on both kernels")

// handovers are the fault tests that Linux 6.1 always runs.
const handovers = `
	faults -kills 10 -steps 300 -calm 900ms -test.run 'NoCallFailsOverRestarts|Chaos' -test.skip '/cached|/userns'`

// jobTests are the part of the core suite that Linux 6.1 runs on a job's watcher too.
const jobTests = `
	core -test.run '(SemaphoresOfKilled|OutOfInodes|KeyOfAnOrphan|SegmentWithoutRMID|UnlinkOfARemovedName|DirectoryIsGoneToo|` +
	`ServerHolds|InheritedMapping|AnyLivingHolder|StagedFiles|WhatMakesASegment|WhatOneProcessWrote)/^job$'`

// tools are the host's programs that the tests call. Busybox stands in for the rest.
var tools = strings.Fields("sh env cat cp cmp dd ln ls mkdir mv stat touch mount umount unshare setpriv nsenter find mktemp xargs tar " +
	"perl df /bin/true /bin/false bash getopt pass gpg gpg-agent gpgconf lockfile rsync zip unzip criu")

func TestOlderKernels(t *testing.T) {
	more := map[string]string{"6.1": watchTests + handovers + jobTests, "6.12": faultTests}
	if *allOnBoth {
		more = map[string]string{"6.1": watchTests + faultTests + jobTests, "6.12": watchTests + faultTests}
	}
	for _, series := range []string{"6.1", "6.12"} {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			tests := *guestTests
			if tests == flag.Lookup("guest").DefValue {
				tests += more[series]
			}
			guest{kernel: series, series: series, arch: "amd64", programs: "bin", tools: tools, tests: tests}.run(t)
		})
	}
}

// smoke has tests of collection, reclaim and forgiveness that need no tools.
const smoke = `core -test.run 'InterruptedRanks|InstantRestart|UnlinkOfARemovedName|InheritedMapping' -test.skip '/cached|/userns|/watch|/^job$'`

// make test-platforms runs this one.
func TestSmoke(t *testing.T) {
	t.Run("5.10", guest{kernel: "5.10", series: "5.10", arch: "amd64", programs: "bin", tests: smoke + "\nwatch -test.run TooOld"}.run)
	t.Run("arm64", guest{kernel: "arm64", series: "6.12", arch: "arm64", programs: "bin/arm64", tests: smoke}.run)
}
