//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// measuringPage shows the report in a frame that may run no script, and writes down what the browser made of it.
const measuringPage = `<link rel="icon" href="data:,"><pre id="seen"></pre>
<iframe src="/report.html" sandbox="allow-same-origin" width="800" height="600" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  seen.textContent = JSON.stringify({
    Text: page.body.innerText, Height: page.documentElement.scrollHeight,
    Overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    Foreign: all('script, img, iframe, link').length, Rows: all('.findings tr').length,
    Boxes: all('.box').length, Bars: all('.chart rect').filter(bar => bar.getBBox().height > 0).length,
    Spills: all('.box text').filter(text => text.getComputedTextLength() + 12 > text.parentNode.querySelector('rect').width.baseVal.value).length,
    DeadLinks: all('a').filter(link => !page.querySelector(link.getAttribute('href'))).length,
  })"></iframe>`

func browse(t *testing.T, args ...string) []byte {
	t.Helper()
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // it does not start as root otherwise
	}
	var log bytes.Buffer
	browser := exec.CommandContext(t.Context(), "chromium", append(flags, args...)...)
	browser.Stderr = &log
	output, err := browser.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	return output
}

func TestOnceReportInABrowser(t *testing.T) {
	const held, markup = 3000, `<img src=/leak><script>fetch('/leak')</script>`
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, "testdata/incidents-1.34.db.gz")})
	for i := range held {
		etcd.Put(fmt.Sprintf("/registry/configmaps/payments/held-%d", i), fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata":
			{"namespace": "payments", "name": "held-%d", "uid": "%[1]d", "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": [%q]}}`, i, markup))
	}
	dir := t.TempDir()
	report := exec.CommandContext(t.Context(), rig.Product(t), "report", "--out", filepath.Join(dir, "report.html"),
		"--endpoints", etcd.Endpoint, "--dial-timeout", "1m", "--state-dir", dir, "--host-root", dir)
	if output, err := report.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/":
			w.Header().Set("Content-Type", "text/html")
			_, _ = io.WriteString(w, measuringPage)
		case "/report.html":
			http.ServeFile(w, r, filepath.Join(dir, "report.html"))
		default:
			t.Errorf("the page asked for %s", r.URL)
		}
	}))
	defer server.Close()

	var seen struct {
		Text                                                            string
		Height, Overflow, Foreign, Rows, Boxes, Bars, Spills, DeadLinks int
	}
	written := regexp.MustCompile(`(?s)<pre id="seen">(.*?)</pre>`).FindSubmatch(browse(t, "--dump-dom", server.URL))
	if written == nil {
		t.Fatal("the browser measured nothing")
	}
	if err := json.Unmarshal([]byte(html.UnescapeString(string(written[1]))), &seen); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`^\d{4} problems from`).MatchString(seen.Text) {
		t.Errorf("the verdict is not first: %.100q", seen.Text)
	}
	wantOutput(t, seen.Text, markup, "3002 objects", "What this page holds")
	if seen.Text = ""; seen.Overflow+seen.Foreign+seen.Spills+seen.DeadLinks > 0 ||
		seen.Rows < held || seen.Boxes < 5 || seen.Boxes > 30 || seen.Bars == 0 || seen.Height > 15000 {
		t.Errorf("the browser saw %+v", seen)
	}

	printed := filepath.Join(dir, "report.pdf")
	browse(t, "--print-to-pdf="+printed, "file://"+filepath.Join(dir, "report.html"))
	pdf, err := os.ReadFile(printed)
	if pages := len(regexp.MustCompile(`/Type /Page\b`).FindAll(pdf, -1)); err != nil || pages < 2 || pages > 15 {
		t.Errorf("it prints on %d pages: %v", pages, err)
	}
}
