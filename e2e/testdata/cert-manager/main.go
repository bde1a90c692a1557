// Command cert-manager runs the controllers of cert-manager that issue a self-signed Certificate, as with its flag
// --enable-certificate-owner-ref. Unlike cert-manager's own program it listens on no port.
//
// e2e/install-tools builds it in a module of its own. Its one argument is a kubeconfig.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/cert-manager/cert-manager/pkg/controller"
	// Each of these registers a controller, or the issuer.
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/selfsigned"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	_ "github.com/cert-manager/cert-manager/pkg/controller/issuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/selfsigned"
)

const workers = 2

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cert-manager KUBECONFIG")
	}
	log.Fatal(run(context.Background(), os.Args[1]))
}

// run returns when the first controller stops.
func run(ctx context.Context, kubeconfig string) error {
	options := controller.ContextOptions{Kubeconfig: kubeconfig, KubernetesAPIQPS: 100, KubernetesAPIBurst: 100}
	options.EnableOwnerRef = true
	options.CertificateRequestMinimumBackoffDuration = time.Second
	options.CertificateRequestMaximumBackoffDuration = time.Minute
	contexts, err := controller.NewContextFactory(ctx, options)
	if err != nil {
		return err
	}
	stopped := make(chan error)
	for name, construct := range controller.Known() {
		instance, err := construct(contexts)
		if err != nil {
			return fmt.Errorf("making the controller %s: %w", name, err)
		}
		go func() {
			err := instance.Run(workers, ctx)
			stopped <- errors.Join(fmt.Errorf("the controller %s has stopped", name), err)
		}()
	}
	shared, err := contexts.Build()
	if err != nil {
		return err
	}
	shared.KubeSharedInformerFactory.Start(ctx.Done())
	shared.SharedInformerFactory.Start(ctx.Done())
	return <-stopped
}
