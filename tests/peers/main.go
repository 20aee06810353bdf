// The controller-runtime peer of the benchmarks: a cache and a client for each cluster, 100 shared workers, and
// Cluster API's policy for probes and reconnects.
//
// With "tuned" it has a worker for each object, so that no reconcile waits for another, only the fields of a Node that
// the hub keeps, and the hub's failure threshold and longest backoff.
//
// Usage: peer stock|tuned WORK KUBECONFIG.
// WORK is "nodes" to cache Nodes, or the seconds after which each ConfigMap in the
// namespace of the cluster's name is reconciled again with one live GET. It prints "TIME EVENT CLUSTER [VALUE]".
package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	probeInterval  = 10 * time.Second
	probeTimeout   = 5 * time.Second
	requestTimeout = 10 * time.Second
	// The most that a benchmark gives a cluster.
	objectsInACluster = 40
)

type settings struct {
	workers          int
	failureThreshold int
	retryInterval    time.Duration
	transform        toolscache.TransformFunc
}

func settingsOf(mode string, objects int) settings {
	if mode == "tuned" {
		return settings{max(objects, 1), 2, 15 * time.Second, project}
	}
	return settings{100, 5, 30 * time.Second, cache.TransformStripManagedFields()}
}

// project keeps of a Node what the hub does. Its strings are shared with the whole Node's, which is then collected.
func project(object any) (any, error) {
	node, isNode := object.(*corev1.Node)
	if !isNode {
		return cache.TransformStripManagedFields()(object)
	}
	kept := &corev1.Node{}
	kept.Name, kept.UID, kept.ResourceVersion = node.Name, node.UID, node.ResourceVersion
	kept.Spec.ProviderID, kept.Spec.Unschedulable = node.Spec.ProviderID, node.Spec.Unschedulable
	kept.Status.NodeInfo.KubeletVersion = node.Status.NodeInfo.KubeletVersion
	kept.Status.Capacity = corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
		kept.Status.Capacity[name] = node.Status.Capacity[name]
	}
	// The hub keeps which conditions hold.
	for _, condition := range node.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			brief := corev1.NodeCondition{Type: condition.Type, Status: condition.Status}
			kept.Status.Conditions = append(kept.Status.Conditions, brief)
		}
	}
	return kept, nil
}

type peer struct {
	settings
	// Zero when it only caches Nodes.
	again      time.Duration
	controller controller.Controller
	// Both kinds are built in, so no cluster is asked for discovery.
	mapper meta.RESTMapper
	// The live client of each connected cluster.
	clients sync.Map
	// The objects that have been reconciled. The first reconcile only plans the next.
	seen sync.Map
}

func say(event, cluster, value string) {
	fmt.Printf("%.6f %s %s %s\n", float64(time.Now().UnixMicro())/1e6, event, cluster, value)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (p *peer) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	again := reconcile.Result{RequeueAfter: time.Duration(float64(p.again) * (0.5 + rand.Float64()))}
	if _, isKnown := p.seen.LoadOrStore(request, nil); !isKnown {
		return reconcile.Result{RequeueAfter: 1 + rand.N(p.again)}, nil
	}
	live, connected := p.clients.Load(request.Namespace)
	if !connected {
		return again, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	say("asks", request.Namespace, "")
	var object corev1.ConfigMap
	if err := live.(client.Client).Get(ctx, request.NamespacedName, &object); err != nil {
		return reconcile.Result{}, err
	}
	if sample, ok := object.Data["sample"]; ok {
		say("done", request.Namespace, sample)
	}
	return again, nil
}

// connect serves one cluster until its probes fail.
func (p *peer) connect(name string, config *rest.Config) {
	ctx, disconnect := context.WithCancel(context.Background())
	defer disconnect()
	// A proxy function keeps client-go from sharing one transport among clusters and reconnects.
	config = rest.CopyConfig(config)
	config.Proxy, config.QPS, config.Burst = direct, 20, 30
	transport := must(rest.HTTPClientFor(config))
	prober := must(discovery.NewDiscoveryClientForConfigAndClient(config, transport)).RESTClient()
	passes := func() bool {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		return prober.Get().AbsPath("/readyz").Do(ctx).Error() == nil
	}
	if !passes() {
		return
	}
	options := cache.Options{HTTPClient: transport, Mapper: p.mapper, DefaultTransform: p.transform}
	var kind client.Object = &corev1.Node{}
	if p.again > 0 {
		kind, options.DefaultNamespaces = &corev1.ConfigMap{}, map[string]cache.Config{name: {}}
	}
	objects := must(cache.New(config, options))
	must(objects.GetInformer(ctx, kind))
	p.clients.Store(name, must(client.New(config, client.Options{HTTPClient: transport, Mapper: p.mapper})))
	defer p.clients.Delete(name)
	go func() { must(0, objects.Start(ctx)) }()
	go func() {
		if objects.WaitForCacheSync(ctx) {
			say("synced", name, "")
		}
	}()
	if p.again > 0 {
		must(0, p.controller.Watch(source.Kind(objects, kind, &handler.EnqueueRequestForObject{})))
	}
	ticks := time.NewTicker(probeInterval)
	defer ticks.Stop()
	for failures := 0; failures < p.failureThreshold; failures++ {
		<-ticks.C
		if passes() {
			failures = -1
		}
	}
	say("down", name, "")
}

func direct(*http.Request) (*url.URL, error) { return nil, nil }

func main() {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	seconds, _ := strconv.Atoi(os.Args[2])
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Node"), meta.RESTScopeRoot)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	kubeconfig := must(clientcmd.LoadFromFile(os.Args[3]))
	objects := 0
	if seconds > 0 {
		objects = len(kubeconfig.Contexts) * objectsInACluster
	}
	p := &peer{settings: settingsOf(os.Args[1], objects), mapper: mapper}
	p.again = time.Duration(seconds) * time.Second
	p.controller = must(controller.NewUnmanaged("peer", controller.Options{Reconciler: p, MaxConcurrentReconciles: p.workers}))
	for name := range kubeconfig.Contexts {
		config := must(clientcmd.NewNonInteractiveClientConfig(*kubeconfig, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig())
		go func() {
			for {
				p.connect(name, config)
				time.Sleep(p.retryInterval)
			}
		}()
	}
	must(0, p.controller.Start(context.Background()))
}
