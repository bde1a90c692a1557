package etcdstore_test

import (
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

func TestHealthTellsWhenCertificatesExpire(t *testing.T) {
	ca := issue(t, nil, 48*time.Hour)
	client := issue(t, ca, 24*time.Hour)
	live, err := etcdstore.Dial(t.Context(), etcdstore.Config{
		Endpoints: []string{"https://" + startOwnCluster(t, ca)}, CACert: ca.certFile, Cert: client.certFile, Key: client.keyFile,
		DialTimeout: etcdstore.DefaultCommandTimeout,
	})
	propertyCheck(t, err)
	defer func() { propertyCheck(t, live.Close()) }()
	health, err := live.Health(t.Context(), 0)
	propertyCheck(t, err)
	got := health.Certificates
	if len(got) != 3 || got[0].Name != client.certFile || got[1].Expires.Sub(got[0].Expires).Round(time.Hour) != 24*time.Hour || !got[2].Expires.After(time.Now()) {
		t.Errorf("want the client's, the CA's and the member's: %v", got)
	}
}
