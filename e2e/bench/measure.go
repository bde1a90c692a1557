//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// command is one program to time, with what it must answer.
type command struct {
	args []string
	exit int
	// before runs first, and is not timed.
	before func() error
	// check reads the output afterwards, and is not timed. Without one the output is discarded.
	check func(io.Reader) error
}

// usage is what a run cost. memory is the peak of its anonymous memory.
type usage struct {
	wall   time.Duration
	memory int64
}

// child prepares a program to run without the variables that could aim a program at the developer's own cluster or bucket, or at a proxy.
func child(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasPrefix(name, "ETCD") || strings.HasPrefix(name, "AWS_") || strings.HasSuffix(name, "_PROXY")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (b *bench) runOnce(ctx context.Context, c command) (_ usage, err error) {
	if c.before != nil {
		if err := c.before(); err != nil {
			return usage{}, err
		}
	}
	output, err := os.CreateTemp(b.dir, "output-")
	if err != nil {
		return usage{}, err
	}
	defer func() { err = errors.Join(err, output.Close(), os.Remove(output.Name())) }()
	var messages bytes.Buffer
	cmd := child(ctx, c.args...)
	if cmd.Stderr = &messages; c.check != nil {
		cmd.Stdout = output
	}
	started := time.Now()
	if err := cmd.Start(); err != nil {
		return usage{}, err
	}
	peak := watchMemory(cmd.Process.Pid)
	err = cmd.Wait()
	cost := usage{wall: time.Since(started), memory: peak()}
	if code := cmd.ProcessState.ExitCode(); code != c.exit {
		return cost, errors.Join(fmt.Errorf("%s: exit code %d, want %d\n%s", cmd, code, c.exit, &messages), err)
	}
	if c.check != nil {
		if err := c.check(bufio.NewReaderSize(io.NewSectionReader(output, 0, 1<<62), 1<<20)); err != nil {
			return cost, fmt.Errorf("%s gave a wrong answer: %w", cmd, err)
		}
	}
	return cost, nil
}

type processorUsage struct {
	usage
	processor time.Duration
}

// runWithProcessorTime also measures the command's processor time. A running etcd's is not in it, as a child's time counts only
// once it has ended.
func (b *bench) runWithProcessorTime(ctx context.Context, c command) (processorUsage, error) {
	before, errBefore := processorTime(syscall.RUSAGE_CHILDREN)
	cost, err := b.runOnce(ctx, c)
	after, errAfter := processorTime(syscall.RUSAGE_CHILDREN)
	return processorUsage{cost, after - before}, errors.Join(err, errBefore, errAfter)
}

func processorTime(who int) (time.Duration, error) {
	var used syscall.Rusage
	err := syscall.Getrusage(who, &used)
	return time.Duration(used.Utime.Nano() + used.Stime.Nano()), err
}

// watchMemory samples a process until peak is called. The kernel's own high-water mark would count the mapped file.
func watchMemory(pid int) (peak func() int64) {
	stop, result := make(chan struct{}), make(chan int64)
	go func() {
		var most int64
		tick := time.NewTicker(10 * time.Millisecond)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				most = max(most, ownMemory(pid))
			case <-stop:
				result <- max(most, ownMemory(pid))
				return
			}
		}
	}()
	return func() int64 {
		close(stop)
		return <-result
	}
}

// ownMemory is 0 for a process that has ended.
func ownMemory(pid int) int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kibibytes int64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// hashFiles uses Go's SHA-256, which is several times as fast as sha256sum where the processor has instructions for it.
func hashFiles(paths ...string) (usage, error) {
	started, sum := time.Now(), sha256.New()
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return usage{}, err
		}
		_, err = io.Copy(sum, file)
		if err = errors.Join(err, file.Close()); err != nil {
			return usage{}, err
		}
	}
	return usage{wall: time.Since(started)}, nil
}
