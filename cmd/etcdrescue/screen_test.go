package main

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"

	"github.com/creack/pty"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

// outputCommands are for the transcripts that test how output looks:
//
//	terminal COLUMNS LINE    run a shell line on a terminal; all that it shows is the output
//	fits COLUMNS             no line of the last output is wider, but for one word that nothing could break
//	metrics                  the last output passes Prometheus' own linter
//	many-held NAMESPACE N    write ConfigMaps that a finalizer has held for years
//	put-quoted KEY FILE      put, with the key as a Go string
var outputCommands = map[string]func(*testscript.TestScript, bool, []string){
	"terminal": onTerminal, "fits": fitsColumns, "metrics": lintMetrics, "many-held": manyHeld, "put-quoted": putQuoted,
}

func onTerminal(ts *testscript.TestScript, _ bool, args []string) {
	columns, err := strconv.ParseUint(args[0], 10, 16)
	ts.Check(err)
	shell := exec.CommandContext(stateOf(ts).t.Context(), "bash", "-c", strings.Join(args[1:], " "))
	shell.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "NO_COLOR", "ETCDCTL_ENDPOINTS", "ETCDCTL_DIAL_TIMEOUT", "ETCDRESCUE_HOST_ROOT", "ETCDRESCUE_STATE_DIR", "ETCDRESCUE_SETTLE"} {
		if value := ts.Getenv(name); value != "" {
			shell.Env = append(shell.Env, name+"="+value)
		}
	}
	terminal, err := pty.StartWithSize(shell, &pty.Winsize{Cols: uint16(columns), Rows: 50})
	ts.Check(err)
	defer func() { _ = terminal.Close() }()
	written, _ := io.ReadAll(terminal) // a terminal whose program has ended gives an error
	_ = shell.Wait()
	for line := range strings.Lines(strings.ReplaceAll(string(written), "\r\n", "\n")) {
		// Progress is drawn and cleared before a carriage return.
		_, _ = io.WriteString(ts.Stdout(), line[strings.LastIndex(line, "\r")+1:])
	}
}

func fitsColumns(ts *testscript.TestScript, _ bool, args []string) {
	columns, err := strconv.Atoi(args[0])
	ts.Check(err)
	for line := range strings.SplitSeq(ts.ReadFile("stdout"), "\n") {
		longest := 0
		for _, word := range terminal.ProseWords(line) {
			longest = max(longest, terminal.Columns(word))
		}
		// Such a word still has its indent, and perhaps a label or a flag.
		const lead = 20
		if width := terminal.Columns(line); width > columns && width > longest+lead {
			ts.Fatalf("%d columns: %s", width, line)
		}
	}
}

func lintMetrics(ts *testscript.TestScript, _ bool, _ []string) {
	problems, err := promlint.New(strings.NewReader(ts.ReadFile("stdout"))).Lint()
	if ts.Check(err); len(problems) > 0 {
		ts.Fatalf("%v", problems)
	}
}

func putQuoted(ts *testscript.TestScript, _ bool, args []string) {
	key, err := strconv.Unquote(args[0])
	ts.Check(err)
	stateOf(ts).etcd.Put(key, []byte(ts.ReadFile(args[1])))
}

func manyHeld(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[1])
	ts.Check(err)
	for i := range n {
		stateOf(ts).etcd.Put(fmt.Sprintf("/registry/configmaps/%s/held-%d", args[0], i), fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata":
			{"namespace": %q, "name": "held-%d", "uid": "held-%[2]d", "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["example.com/keep"]}}`, args[0], i))
	}
}
