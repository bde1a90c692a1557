package kinetest

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Server is how to run a real kine on an empty database. It listens only on a socket.
type Server struct {
	Program string
	Args    []string
	// Dir holds the socket and, unless the database is PostgreSQL, state.db.
	Dir, Endpoint string
}

// OnPostgres reports whether ETCDRESCUE_E2E_SQL asks for PostgreSQL in place of SQLite.
func OnPostgres() bool { return os.Getenv("ETCDRESCUE_E2E_SQL") == "postgres" }

// Release is one of those that e2e/install-tools builds, by its folder there.
type Release string

// The releases.
const (
	Newest Release = "kine"
	// FirstWithRanges is the oldest that reads any range of keys, and BeforeRanges one that does not.
	FirstWithRanges Release = "kine-v0.16.3"
	BeforeRanges    Release = "kine-v0.14.12"
)

// Releases lists those that can be used. Without ranges, that takes SQLite.
func Releases() []Release {
	if OnPostgres() {
		return []Release{Newest, FirstWithRanges}
	}
	return []Release{Newest, FirstWithRanges, BeforeRanges}
}

// Prepare finds the program, and starts PostgreSQL if that is asked for.
func (r Release) Prepare(t testing.TB) Server {
	t.Helper()
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	program, err := exec.LookPath(filepath.Join(cmp.Or(os.Getenv("ETCDRESCUE_E2E_TOOLS"), filepath.Join(cache, "etcdrescue", "e2e")), string(r), "bin", "kine"))
	if err != nil {
		t.Fatalf("%v: run `make e2e`, which installs it", err)
	}
	dir := ShortTempDir(t)
	database := "sqlite://" + dir + "/state.db?_journal=WAL&_busy_timeout=30000&_txlock=immediate&_synchronous=OFF"
	if OnPostgres() {
		database = startPostgres(t)
	}
	endpoint := "unix://" + dir + "/kine.sock"
	return Server{program, []string{"--listen-address=" + endpoint, "--metrics-bind-address=0", "--endpoint=" + database}, dir, endpoint}
}

// Serve runs kine until the test ends.
func (r Release) Serve(t testing.TB, flags ...string) Server {
	t.Helper()
	s := r.Prepare(t)
	runUntilTestEnds(t, exec.CommandContext(context.Background(), s.Program, append(s.Args, flags...)...), os.Kill, s.accepts)
	return s
}

// accepts dials the socket, because its file is there before kine listens on it.
func (s Server) accepts() bool {
	connection, err := new(net.Dialer).DialContext(context.Background(), "unix", strings.TrimPrefix(s.Endpoint, "unix://"))
	if err != nil {
		return false
	}
	return connection.Close() == nil
}

// ShortTempDir keeps a socket's path within its limit of about a hundred bytes, which a test's own folder may not.
func ShortTempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "kine") //nolint:usetesting // see above
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

func runUntilTestEnds(t testing.TB, cmd *exec.Cmd, stop os.Signal, ready func() bool) {
	t.Helper()
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(stop)
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("end of the log of %s:\n%s", cmd.Path, log.String()[max(0, log.Len()-2000):])
		}
	})
	for limit := time.Now().Add(3 * time.Minute); !ready(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("%s did not start", cmd.Path)
		}
	}
}

// startPostgres runs the initdb and postgres on PATH, with no TCP port, and returns kine's address for it.
func startPostgres(t testing.TB) string {
	t.Helper()
	dir, attributes := ShortTempDir(t), &syscall.SysProcAttr{}
	// PostgreSQL refuses to run as root.
	if os.Getuid() == 0 {
		nobody, err := user.Lookup("nobody")
		check(t, err)
		id, err := strconv.Atoi(nobody.Uid)
		check(t, err)
		check(t, os.Chown(dir, id, id))
		attributes.Credential = &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}
	}
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.Background(), program, args...)
		cmd.Dir, cmd.SysProcAttr = dir, attributes
		return cmd
	}
	if output, err := command("initdb", "--pgdata=data", "--username=kine", "--auth=trust", "--encoding=UTF8", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	runUntilTestEnds(t, command("postgres", "-D", "data", "-k", dir, "-c", "listen_addresses=", "-c", "fsync=off"), syscall.SIGQUIT, func() bool {
		status, _ := os.ReadFile(filepath.Join(dir, "data", "postmaster.pid"))
		return strings.Contains(string(status), "\nready")
	})
	return "postgres://kine@/postgres?sslmode=disable&host=" + dir
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
