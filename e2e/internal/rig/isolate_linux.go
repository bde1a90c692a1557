package rig

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// scratchVariable names the one writable folder. It is set only for a test that Isolate runs again.
const scratchVariable = "ETCDRESCUE_E2E_SCRATCH"

// Isolate runs a top-level test or benchmark again in new user, mount, PID, network, UTS, IPC and cgroup namespaces, where there is
// only loopback and every file outside a scratch folder is read-only. It returns true in there. Outside it returns
// false once that run has ended, and the test should return. It needs root, and Linux 5.12 or later.
func Isolate(t testing.TB) (inside bool) {
	t.Helper()
	if scratch := os.Getenv(scratchVariable); scratch != "" {
		seal(t, scratch)
		return true
	}
	if os.Geteuid() != 0 {
		t.Fatal("a real node needs root, to map a range of users into its namespace; leave it out with -skip " + t.Name())
	}
	self, err := os.Executable()
	must(t, err)
	scratch := t.TempDir()
	// The shell is process 1, which must reap the runtime's shims. When it ends, the kernel ends every other
	// process in there and drops the mounts.
	args := append([]string{"sh", "-c", `"$@"; exit $?`, "init", self}, flagsToRunAgain(t)...)
	env := append(os.Environ(), scratchVariable+"="+scratch, productVariable+"="+Product(t), "TMPDIR="+filepath.Join(scratch, "tmp"))
	cmd := command(t.Context(), env, nodePath(t).find(t, "busybox"), args...)
	if cmd.Stdout, cmd.Stderr = t.Output(), t.Output(); isBenchmark(t) {
		cmd.Stdout = os.Stdout // a benchmark's own log is cut short
	}
	// runc needs more users and groups than root's own.
	users := []syscall.SysProcIDMap{{Size: 1 << 16}}
	cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings, cmd.SysProcAttr.GidMappingsEnableSetgroups = users, users, true
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP
	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); err != nil {
		t.Errorf("in its own namespaces: %v", err)
	}
	return false
}

func isBenchmark(t testing.TB) bool {
	_, is := t.(*testing.B)
	return is
}

func flagsToRunAgain(t testing.TB) []string {
	if isBenchmark(t) {
		return []string{"-test.run=^$", "-test.bench=^" + t.Name() + "$", "-test.benchtime=" + flag.Lookup("test.benchtime").Value.String()}
	}
	flags := []string{"-test.v", "-test.parallel=32", "-test.run=" + runPattern(t.Name()), "-test.skip=" + flag.Lookup("test.skip").Value.String()}
	if end, limited := t.(*testing.T).Deadline(); limited {
		// The run inside times out first, so that it can say where.
		flags = append(flags, "-test.timeout="+(time.Until(end)*9/10).String())
	}
	return flags
}

// runPattern selects one test, and those of its subtests that -test.run selects.
func runPattern(test string) string {
	if _, subtests, found := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); found {
		return "^" + test + "$/" + subtests
	}
	return "^" + test + "$"
}

// seal lays out an ordinary node's folders on scratch, and makes the rest read-only.
func seal(t testing.TB, scratch string) {
	t.Helper()
	if os.Getppid() != 1 || os.Getpid() > 2 {
		t.Fatalf("%s is set, but this process is not in a namespace of its own", scratchVariable)
	}
	mount := func(from, to, kind string, flags uintptr) {
		t.Helper()
		if err := unix.Mount(from, to, kind, flags, ""); err != nil {
			t.Fatalf("mounting %s: %v", to, err)
		}
	}
	mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE)
	mount(scratch, scratch, "", unix.MS_BIND)
	mount("proc", "/proc", "proc", 0)
	// Root in here is root outside too, and the kernel lets it write to these.
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"} {
		if _, err := os.Stat(path); err == nil {
			mount(path, path, "", unix.MS_BIND)
		}
	}
	mount("/dev/null", "/dev/kmsg", "", unix.MS_BIND)
	must(t, unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	for _, path := range []string{scratch, "/proc"} {
		must(t, unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}))
	}
	for _, name := range []string{"tmp", "lib", "log"} {
		must(t, os.Mkdir(filepath.Join(scratch, name), 0o755))
	}
	// This also hides the sockets of the machine's own runtime.
	mount("tmpfs", "/run", "tmpfs", 0)
	mount(filepath.Join(scratch, "lib"), "/var/lib", "", unix.MS_BIND)
	mount(filepath.Join(scratch, "log"), "/var/log", "", unix.MS_BIND)
	mount("", "/run", "", unix.MS_SHARED)
	mount("", "/var/lib", "", unix.MS_SHARED)
	must(t, unix.Sethostname([]byte(RealNodeName)))
	for _, args := range [][]string{{"ip", "link", "set", "lo", "up"}, {"ip", "address", "add", realNodeAddress + "/32", "dev", "lo"}} {
		_, err := run(t, nil, "", nodePath(t).find(t, "busybox"), args...)
		must(t, err)
	}
	sealed = true
	for _, path := range []string{"/", "/tmp", "/etc", "/sys/fs/cgroup", "/proc/sys/vm/overcommit_memory", filepath.Dir(scratch)} {
		if unix.Access(path, unix.W_OK) == nil {
			t.Fatalf("%s can still be written to", path)
		}
	}
}

// sealed is set once this process is known to be where a kubelet can do no harm.
var sealed bool
