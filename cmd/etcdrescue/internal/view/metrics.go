package view

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Metrics writes Prometheus' text format. It has no series for each object, of which there may be thousands.
func Metrics(out *terminal.Terminal, result ScanResult, checks []diagnose.CheckName) error {
	metrics := prometheus.NewPedanticRegistry()
	findings := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "etcdrescue_findings", Help: "Findings that were not ignored."}, []string{"check", "severity"})
	metrics.MustRegister(findings)
	// A series that is 0 tells a healthy cluster from a check that did not run.
	for _, check := range diagnose.Checks() {
		if len(checks) == 0 || slices.Contains(checks, check.Name) {
			findings.WithLabelValues(string(check.Name), string(diagnose.Problem))
			findings.WithLabelValues(string(check.Name), string(diagnose.Note))
		}
	}
	for _, f := range result.Findings {
		findings.WithLabelValues(string(f.Check), string(f.Severity)).Inc()
	}
	set := func(name, help string, value int64) {
		gauge := prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
		gauge.Set(float64(value))
		metrics.MustRegister(gauge)
	}
	set("etcdrescue_ignored_findings", "Findings that --ignore left out.", int64(result.Ignored))
	set("etcdrescue_caveats", "Things that could not be read or judged.", int64(len(result.Caveats)))
	set("etcdrescue_keys", "Keys that were read.", int64(result.Keys))
	set("etcdrescue_revision", "The revision of etcd that was read.", result.Revision)
	set("etcdrescue_scan_timestamp_seconds", "When the scan ended.", time.Now().Unix())
	if !result.Time.IsZero() {
		set("etcdrescue_cluster_timestamp_seconds", "The moment that was judged: now for live etcd, and its own time for a snapshot.", result.Time.Unix())
	}
	families, err := metrics.Gather()
	out.Idle()
	for _, family := range families {
		if err == nil {
			_, err = expfmt.MetricFamilyToText(out, family)
		}
	}
	return err
}
