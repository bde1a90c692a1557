package command

import (
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

func nodeReportFlag(paths *[]string) cli.Flag {
	return &cli.StringSliceFlag{
		Name: "node-report", Action: into(paths),
		Usage: "compare etcd with what `FILE` says, from etcdrescue node -o json; - is standard input; repeat it for each node",
	}
}

// readNodeReports must be called before etcd is read, so that what is read from etcd is never older than a report.
func readNodeReports(paths []string) (reports []*node.Report, err error) {
	for _, path := range paths {
		report, err := readNodeReport(path)
		if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	if slices.Contains(paths, "-") {
		// The pipe is used up, so a confirmation is asked on the terminal, if there is one.
		if tty, err := os.Open("/dev/tty"); err == nil {
			os.Stdin = tty
		}
	}
	return reports, nil
}

func readNodeReport(path string) (_ *node.Report, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("reading the node report: %w", err)
		}
		defer func() { _ = file.Close() }()
	} else if terminal.IsTerminal(file) {
		return nil, exit.Usagef("--node-report - needs a pipe to standard input")
	}
	report, err := node.Decode(file)
	if err != nil {
		return nil, exit.WithHint(fmt.Errorf("the node report from %s: %w", file.Name(), err), "make one as root on the node, with `etcdrescue node -o json`")
	}
	return report, nil
}
