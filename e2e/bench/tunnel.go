//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

// tunnel leaves the work to a Go benchmark, as a real kubelet runs only in the namespaces that the rig makes for one.
func (b *bench) tunnel(ctx context.Context, db database) ([]line, error) {
	product, errProduct := filepath.Abs(b.product)
	snapshot, errSnapshot := filepath.Abs(db.path)
	if err := errors.Join(errProduct, errSnapshot); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "go", "test", "-tags=e2e", "-run=^$", "-bench=BenchmarkTunnel", fmt.Sprintf("-benchtime=%dx", b.rounds), "./e2e")
	cmd.Env = append(os.Environ(), "ETCDRESCUE_E2E_PRODUCT="+product, "ETCDRESCUE_E2E_SNAPSHOT="+snapshot)
	output, err := cmd.CombinedOutput()
	seconds := map[string]float64{}
	for _, metric := range regexp.MustCompile(`([\d.]+) (\w+)-s\b`).FindAllStringSubmatch(string(output), -1) {
		seconds[metric[2]], _ = strconv.ParseFloat(metric[1], 64) // one that is no number fails below
	}
	if err != nil || seconds["direct"] == 0 || seconds["tunnel"] == 0 {
		return nil, errors.Join(err, fmt.Errorf("the benchmark printed:\n%s", output))
	}
	maxRatio := 2.0
	if db.pods < fullSize {
		// Half a second does not shrink with the cluster: kubectl's start, and seven commands in the pod that read settings and certificates.
		maxRatio = 2.5
	}
	return []line{
		{work: "scan through a pod", baseline: "on the node", unit: "s", own: seconds["tunnel"], base: seconds["direct"], maxRatio: maxRatio, atAnySize: true},
		{work: "the pod's start", unit: "s", own: seconds["start"]},
	}, nil
}
