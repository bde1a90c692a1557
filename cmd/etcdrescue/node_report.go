package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

const nodeReportName = "node-report"

func nodeReportFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: nodeReportName, Usage: "compare etcd with what `FILE` says, from etcdrescue node -o json; - is standard input; repeat it for each node"}
}

// nodeReports reads --node-report. Call it before reading etcd, so that what is read from etcd is never older than a report.
func (s *session) nodeReports() (reports []*node.Report, err error) {
	for _, path := range s.StringSlice(nodeReportName) {
		file := os.Stdin
		if path == "-" && isTerminal(file) {
			return nil, usagef("--node-report - needs a pipe to standard input")
		} else if path != "-" {
			if file, err = os.Open(path); err != nil {
				return nil, fmt.Errorf("reading the node report: %w", err)
			}
			s.closeLater(file)
		}
		report, err := node.Decode(file)
		if err != nil {
			return nil, withHint(fmt.Errorf("the node report from %s: %w", file.Name(), err), "make one as root on the node, with `etcdrescue node -o json`")
		}
		reports = append(reports, report)
	}
	if slices.Contains(s.StringSlice(nodeReportName), "-") {
		// The pipe is used up, so a confirmation is asked on the terminal, if there is one.
		if terminal, err := os.Open("/dev/tty"); err == nil {
			os.Stdin = terminal
		}
	}
	return reports, nil
}

// withSameReports gives another command of this tool the node reports that this one has.
func (s *session) withSameReports(index *cluster.Index, command string) string {
	for _, path := range s.StringSlice(nodeReportName) {
		if path != "-" {
			command += " " + shell.Join("--"+nodeReportName, path)
		} else if machines := index.Machines(); len(machines) == 1 {
			command = node.Feed(machines[0].Name, command)
		}
	}
	return command
}
