package etcdstore

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
)

const (
	hasLeaderMetric = "etcd_server_has_leader"
	quotaMetric     = "etcd_server_quota_backend_bytes"
)

// metricsPage gives the value of each series, by its name and labels as they are written on /metrics.
type metricsPage map[string]float64

// metrics reads the page of the member with that ID. k3s and RKE2 serve it only on a port of its own, which this node's settings name.
// That port may be another member's, so the page must name the member.
func (m *link) metrics(ctx context.Context, id uint64) (metricsPage, error) {
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	page, err := m.fetchMetrics(ctx, withScheme(m.endpoint, m.config.TLS != nil))
	if err == nil {
		return page, nil
	}
	for _, address := range m.metricsURLs {
		if page, _ := m.fetchMetrics(ctx, address); page.label("etcd_server_id", "server_id") == fmt.Sprintf("%x", id) {
			return page, nil
		}
	}
	return nil, err
}

func (m *link) fetchMetrics(ctx context.Context, address string) (metricsPage, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(address, "/")+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return dialVia(ctx, m.via, network, address)
	}
	reply, err := (&http.Transport{TLSClientConfig: m.config.TLS.Clone(), DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s does not give etcd's metrics: %w", request.URL, err)
	}
	defer func() { _ = reply.Body.Close() }()
	page, lines := metricsPage{}, bufio.NewScanner(reply.Body)
	for lines.Scan() {
		name, number, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(number, 64); err == nil {
			page[name] = value
		}
	}
	if _, isEtcd := page[hasLeaderMetric]; !isEtcd || lines.Err() != nil {
		return nil, errors.Join(fmt.Errorf("%s does not give etcd's metrics", request.URL), lines.Err())
	}
	return page, nil
}

// label is the value of the only label of a metric that has one series, or "".
func (p metricsPage) label(metric, label string) string {
	for name := range p {
		if value, found := strings.CutPrefix(name, metric+"{"+label+`="`); found {
			return strings.TrimSuffix(value, `"}`)
		}
	}
	return ""
}

// hasActivePeer reports whether the page shows a connection to the member with that ID.
func (p metricsPage) hasActivePeer(id uint64) bool {
	label := fmt.Sprintf(`"%x"`, id)
	for name, value := range p {
		if value > 0 && strings.HasPrefix(name, "etcd_network_active_peers{") && strings.Contains(name, label) {
			return true
		}
	}
	return false
}
