package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/node/survey"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func nodeCommand() *cli.Command {
	return &cli.Command{
		Name: "node", Category: groupLook, Usage: "run on a node: show its containers, pod folders and mounts, and what holds those of stopped pods",
		Description: "It needs root and no etcd, and changes nothing. The exit code is 3 if something is plainly wrong.\n" +
			"-o json prints a node report, which scan, explain and the guards compare with etcd.\n\nExamples:\n" +
			"  etcdrescue node\n  etcdrescue node --host-root /host -o json",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "node-name", Usage: "the Node's `NAME`, if it is not the host's"},
			&cli.StringFlag{Name: "kubelet-dir", Usage: "the kubelet's `FOLDER`, if it is not found"},
			&cli.StringFlag{Name: "runtime-endpoint", Usage: "the container runtime's `SOCKET`, if it is not found"},
			&cli.DurationFlag{Name: "runtime-timeout", Value: survey.DefaultTimeout, Usage: "how long the runtime may take to answer", Action: notNegative("runtime-timeout")},
			outputFlag(),
		},
		Action: action(runNode),
	}
}

func runNode(s *session) error {
	if s.NArg() > 0 {
		return withHint(usagef("node takes no argument: it looks at the machine on which it runs"),
			"run `ssh %s etcdrescue node`, or see what etcd has with `etcdrescue explain %s`", shell.Quote(s.Args().First()), shell.Quote("node/"+s.Args().First()))
	}
	report, err := survey.Take(s.ctx, survey.Options{
		HostRoot: s.String("host-root"), NodeName: s.String("node-name"), KubeletFolder: s.String("kubelet-dir"),
		RuntimeSocket: s.String("runtime-endpoint"), Timeout: s.Duration("runtime-timeout"),
	})
	if errors.Is(err, survey.ErrNoNode) {
		return withHint(err, "run it on the node itself, or give the node's root folder with --host-root")
	} else if err != nil {
		return err
	}
	if s.wantsJSON() {
		err = s.printJSON(report)
	} else {
		err = s.printNode(report)
	}
	if err == nil && len(report.Problems()) > 0 {
		return errFound
	}
	return err
}

func (s *session) printNode(report *node.Report) error {
	s.printf("Node %s at %s", report.Node, report.Taken.Format(time.RFC3339))
	if report.Kubelet != nil {
		s.printf("Kubelet: %s", report.Kubelet)
	}
	for _, runtime := range report.Runtimes {
		s.printProse("Runtime: %s at %s", cmp.Or(runtime.Version, "one that did not give its name"), runtime.Socket)
	}
	var rows [][]string
	for _, pod := range report.Pods {
		var running []string
		for _, container := range pod.Running {
			running = append(running, fmt.Sprintf("%s(%d)", container.Name, container.PID))
		}
		// A sandbox's record lingers harmlessly after its pod has gone.
		if !pod.Idle() || pod.Folder != "" || len(pod.Mounts) > 0 {
			rows = append(rows, []string{pod.Label(), string(pod.UID), strconv.Itoa(len(pod.Mounts)), cmp.Or(strings.Join(running, ","), "<none>")})
		}
	}
	if slices.SortFunc(rows, slices.Compare); len(rows) > 0 {
		s.printf("")
		if err := s.printTable([]string{"POD", "UID", "MOUNTS", "RUNNING(PID)"}, rows); err != nil {
			return err
		}
	}
	s.printList("Problems", report.Problems())
	s.printList("Could not be read", report.Gaps)
	s.printf("")
	if len(report.Problems())+len(report.Gaps) == 0 {
		s.printf("Nothing is plainly wrong here.")
	}
	s.printProse("To compare it with etcd, run this on a machine that can reach etcd:")
	s.printCommand("  ", node.Feed(report.Node, "etcdrescue scan"))
	return nil
}
