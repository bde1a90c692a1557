package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

const crowdKeys, crowdName = 2000, "crowd"

func crowdKey(i int) string { return fmt.Sprintf("/registry/configmaps/default/%s-%04d", crowdName, i) }

// crowdedEtcd holds enough ConfigMaps for several pages.
func crowdedEtcd(t *testing.T) *etcdtest.Etcd {
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/registry/namespaces/default", []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default"}}`))
	var puts []clientv3.Op
	for i := range crowdKeys {
		puts = append(puts, clientv3.OpPut(crowdKey(i),
			fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":"%s-%04d"}}`, crowdName, i)))
	}
	for batch := range slices.Chunk(puts, 100) {
		if _, err := etcd.Client.Txn(t.Context()).Then(batch...).Commit(); err != nil {
			t.Fatal(err)
		}
	}
	return etcd
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// interpose passes connections on to etcd, and holds its answers while midway runs: at the crowd's hundreds, past the first page.
func interpose(t *testing.T, etcd *etcdtest.Etcd, midway func()) (endpoint string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	var once sync.Once
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	relay := func(client net.Conn) {
		defer func() { _ = client.Close() }()
		server, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(etcd.Endpoint, "http://"))
		if err != nil {
			return
		}
		running.Go(func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		})
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			if bytes.Contains(data, []byte(crowdName+"-01")) {
				once.Do(midway)
			}
			return client.Write(data)
		}), server)
	}
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { relay(client) })
		}
	})
	return "http://" + listener.Addr().String()
}

func lookAt(t *testing.T, endpoint, line string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, "etcdrescue",
		append(strings.Fields(line), "--endpoints", endpoint, "--dial-timeout", "1m", "--command-timeout", "5m")...)
}

func TestLiveReadsMeetACompaction(t *testing.T) {
	// The crowd ends at revision 22. Midway, its last key is deleted at 23, and history is compacted.
	const moved = "warning: etcd compacted revision 22 meanwhile, so what was read after /registry/configmaps/default/crowd"
	for _, c := range []struct {
		line           string
		exit           int
		stdout, stderr string
		// listed is how many of the crowd are printed, each once.
		listed int
	}{
		{line: "scan", stdout: "in 2000 keys at revision 23"},
		{line: "stats --top 0", stdout: "2000 keys at revision 23, with history from revision 23"},
		{line: "get configmaps", stderr: moved, listed: crowdKeys - 1},
		{line: "get configmaps -o json", stderr: moved, listed: crowdKeys - 1},
		{line: "keys", stderr: moved, listed: crowdKeys - 1},
		{line: "keys -o json", stdout: `"revision": 23,`, listed: crowdKeys - 1},
		{line: "diff FILE live", exit: 3, stdout: "removed " + crowdKey(crowdKeys-1), stderr: moved, listed: 1},
		{line: "get configmaps --revision 22", exit: 1, stderr: "reading revision 22: the revision has been compacted"},
		{line: "diff FILE live --members", exit: 1, stderr: "reading revision 22: the revision has been compacted"},
	} {
		t.Run(c.line, func(t *testing.T) {
			etcd := crowdedEtcd(t)
			cmd := lookAt(t, interpose(t, etcd, func() {
				deleted, err := etcd.Client.Delete(t.Context(), crowdKey(crowdKeys-1))
				if err == nil {
					_, err = etcd.Client.Compact(t.Context(), deleted.Header.Revision)
				}
				if err != nil {
					t.Error(err)
				}
			}), strings.ReplaceAll(c.line, "FILE", etcd.Save()))
			var stdout, stderr bytes.Buffer
			cmd.Stdout, cmd.Stderr = &stdout, &stderr
			err := cmd.Run()
			if cmd.ProcessState.ExitCode() != c.exit || !strings.Contains(stdout.String(), c.stdout) ||
				!strings.Contains(stderr.String(), c.stderr) || (c.stderr == "" && stderr.Len() > 0) {
				t.Fatalf("want exit code %d, %q and %q; got %v,\n%.500s\nand\n%s", c.exit, c.stdout, c.stderr, err, &stdout, &stderr)
			}
			var numbers []string
			for _, rest := range strings.Split(stdout.String(), crowdName+"-")[1:] {
				numbers = append(numbers, rest[:4])
			}
			if distinct := len(slices.Compact(slices.Clone(numbers))); len(numbers) != c.listed || distinct != c.listed || !slices.IsSorted(numbers) {
				t.Errorf("%d names, %d of them distinct; want %d in order", len(numbers), distinct, c.listed)
			}
		})
	}
}

// etcd stalls for longer than the test may take, so only a command that heeds the interrupt can end.
func TestSlowReadsShowProgressAndCanBeInterrupted(t *testing.T) {
	etcd := crowdedEtcd(t)
	for line, label := range map[string]string{
		"scan":                          "reading every key",
		"explain ns/default":            "reading every key",
		"get configmaps":                "reading objects",
		"get configmaps -o json":        "reading objects",
		"describe configmaps":           "reading objects",
		"keys":                          "reading keys",
		"history " + crowdKey(0):        "reading history",
		"stats":                         "measuring",
		"diff " + etcd.Save() + " live": "comparing",
	} {
		t.Run(strings.Fields(line)[0], func(t *testing.T) {
			t.Parallel()
			stalled := make(chan struct{})
			cmd := lookAt(t, interpose(t, etcd, func() {
				close(stalled)
				<-t.Context().Done()
			}), line)
			screen, terminal, err := pty.Open()
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = screen.Close() }()
			cmd.Stderr = terminal
			if err := errors.Join(cmd.Start(), terminal.Close()); err != nil {
				t.Fatal(err)
			}
			shown := readUntil(t, screen, label)
			select {
			case <-stalled:
			case <-time.After(time.Minute):
				t.Fatal("it never read as far as the stall")
			}
			if err := cmd.Process.Signal(os.Interrupt); err != nil {
				t.Fatal(err)
			}
			shown += readUntil(t, screen, "interrupted; nothing was changed")
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != int(exit.Interrupted) {
				t.Errorf("got %v after %q", err, shown)
			}
		})
	}
}

func readUntil(t *testing.T, screen io.Reader, text string) (shown string) {
	t.Helper()
	for buffer := make([]byte, 4096); !strings.Contains(shown, text); {
		n, err := screen.Read(buffer)
		if shown += string(buffer[:n]); err != nil {
			t.Fatalf("the terminal never showed %q, only %q", text, shown)
		}
	}
	return shown
}

func TestALongHistoryIsReadFromASnapshot(t *testing.T) {
	etcd := crowdedEtcd(t)
	deletedAt := etcd.Delete(crowdKey(7))
	var writers sync.WaitGroup
	for range 20 {
		writers.Go(func() {
			for range etcdstore.MaxWatchRevisions / 20 {
				if _, err := etcd.Client.Put(t.Context(), "/busy", ""); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	for line, want := range map[string]string{
		"stats":                          fmt.Sprintf("of a quota of 8.0 GiB; 2001 keys at revision %d, with history from revision 1", deletedAt+etcdstore.MaxWatchRevisions),
		"history -o json " + crowdKey(7): fmt.Sprintf(`"revision": %d,`, deletedAt),
		"get configmaps --deleted":       crowdName + "-0007",
	} {
		cmd := lookAt(t, etcd.Endpoint, line)
		scratch := t.TempDir()
		cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
		output, err := cmd.CombinedOutput()
		if err != nil || !strings.Contains(string(output), want) || !strings.Contains(string(output), "read from a temporary snapshot") {
			t.Errorf("%s: want %q, got %v and\n%s", line, want, err, output)
		}
		if left, err := os.ReadDir(scratch); len(left) > 0 || err != nil {
			t.Errorf("%s left %v behind: %v", line, left, err)
		}
	}
}
