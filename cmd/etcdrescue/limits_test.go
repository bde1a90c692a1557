package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
)

// TestLimits adds these commands:
//
//	capped CODE LINE       run a shell line with 512 MiB of memory and 10 s of processor time, and expect that exit code
//	repeat FILE [N TEXT]...  write each TEXT N times; \n is a line break
//	bombs                  write nested.zip, which unpacks to 1,000 times 8 MiB, and window.zst, which asks for 2 GiB
func TestLimits(t *testing.T) {
	runScripts(t, "testdata/limits", map[string]func(*testscript.TestScript, bool, []string){
		"capped": func(ts *testscript.TestScript, _ bool, args []string) {
			exits(ts, false, []string{args[0], "sh", "-c", "export GOMAXPROCS=2 && ulimit -d 524288 && ulimit -t 10 && " + args[1]})
			// The Go runtime exits with 2 when memory runs out, as wrong usage does.
			if stderr := ts.ReadFile("stderr"); strings.Contains(stderr, "goroutine ") {
				ts.Fatalf("it crashed")
			}
		},
		"repeat": func(ts *testscript.TestScript, _ bool, args []string) {
			var text strings.Builder
			for pair := range slices.Chunk(args[1:], 2) {
				count, err := strconv.Atoi(pair[0])
				ts.Check(err)
				text.WriteString(strings.Repeat(strings.ReplaceAll(pair[1], `\n`, "\n"), count))
			}
			ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text.String()), 0o600))
		},
		"bombs": func(ts *testscript.TestScript, _ bool, _ []string) {
			t, members := stateOf(ts).t, packtest.Files{}
			inner := packtest.Zstd(t, packtest.Tar(t, packtest.Files{"zeros": make([]byte, 8<<20)}))
			for i := range 1000 {
				members[strconv.Itoa(i)] = inner
			}
			ts.Check(os.WriteFile(ts.MkAbs("nested.zip"), packtest.Zip(t, members), 0o600))
			const windowByte, twoGiB = 5, (31 - 10) << 3
			inner[windowByte] = twoGiB
			ts.Check(os.WriteFile(ts.MkAbs("window.zst"), inner, 0o600))
		},
	})
}

// productCommand runs the program with a temporary folder of its own.
func productCommand(t *testing.T, args ...string) (command *exec.Cmd, temporary string) {
	command, temporary = exec.CommandContext(t.Context(), "etcdrescue", args...), t.TempDir()
	command.Env = append(os.Environ(), "TMPDIR="+temporary, "ETCDRESCUE_HOST_ROOT="+t.TempDir(), "ETCDRESCUE_STATE_DIR="+t.TempDir())
	return command, temporary
}

func TestSandboxLeavesNothingBehind(t *testing.T) {
	snapshot := filepath.Join(fixtures, "incidents-1.34.db.gz")
	left := func(folder string) []os.DirEntry {
		entries, err := os.ReadDir(folder)
		if err != nil {
			t.Fatal(err)
		}
		return entries
	}
	t.Run("a closed standard output", func(t *testing.T) {
		sandbox, temporary := productCommand(t, "sandbox", "--from", snapshot)
		stdout, err := sandbox.StdoutPipe()
		if err != nil || stdout.Close() != nil {
			t.Fatal(err)
		}
		if err := sandbox.Run(); sandbox.ProcessState.ExitCode() != int(exit.Failed) || len(left(temporary)) > 0 {
			t.Errorf("%v, and it left %v", err, left(temporary))
		}
	})
	for signal, source := range map[syscall.Signal][]string{
		syscall.SIGINT: {"--snapshot", snapshot}, syscall.SIGKILL: {"--from", snapshot}, syscall.SIGTERM: {"--snapshot", snapshot, "--at", "0s"},
	} {
		t.Run(signal.String(), func(t *testing.T) {
			sandbox, temporary := productCommand(t, append([]string{"sandbox"}, source...)...)
			sandbox.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdout, err := sandbox.StdoutPipe()
			if err != nil || sandbox.Start() != nil || !bufio.NewScanner(stdout).Scan() || len(left(temporary)) == 0 {
				t.Fatalf("it did not start in its temporary folder: %v", err)
			}
			// A terminal and `timeout` both signal the whole group.
			if err := syscall.Kill(-sandbox.Process.Pid, signal); err != nil {
				t.Fatal(err)
			}
			if err := sandbox.Wait(); signal != syscall.SIGKILL && (err != nil || len(left(temporary)) > 0) {
				t.Fatalf("%v, and it left %v", err, left(temporary))
			}
			for deadline := time.Now().Add(time.Minute); len(left(temporary)) > 0; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("it left %v", left(temporary))
				}
			}
		})
	}
}

// The output is more than a pipe holds, so the command is still printing when its first byte arrives.
func TestASnapshotOverwrittenWhileItIsPrinted(t *testing.T) {
	path := etcdtest.Gunzip(t, filepath.Join(fixtures, "incidents-1.34.db.gz"))
	content, readErr := os.ReadFile(path)
	get, _ := productCommand(t, "get", "clusterroles,clusterrolebindings,events,pods", "-A", "-o", "json", "--show-managed-fields", "--snapshot", path)
	var stderr strings.Builder
	get.Stderr = &stderr
	stdout, err := get.StdoutPipe()
	if err := errors.Join(readErr, err, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)), get.Start()); err != nil {
		t.Fatal(err)
	}
	_, readErr = stdout.Read(make([]byte, 1))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err := errors.Join(readErr, err); err != nil {
		t.Fatal(err)
	}
	_, writeErr := file.Write(bytes.ReplaceAll(content, []byte("shop"), []byte("mall")))
	_, readErr = io.Copy(io.Discard, stdout)
	if err := errors.Join(writeErr, readErr, file.Close()); err != nil {
		t.Fatal(err)
	}
	if err := get.Wait(); get.ProcessState.ExitCode() != int(exit.Failed) || !strings.Contains(stderr.String(), "overwritten while it was being read") {
		t.Errorf("%v: %s", err, &stderr)
	}
}
