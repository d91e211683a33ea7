package apis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/kafkaserver/internal/settings"
	"github.com/partlog/partlog/log"
)

const doesNothing = "partlog stores and shows this setting, but it does nothing."

// A resource is what has settings.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (b *Broker) configOf(t *engine.TopicState) controller.TopicConfig {
	return hidden.Of(b.controller).ConfigOf(t.Topic)
}

func sourceOf(e settings.Entry) kmsg.ConfigSource {
	if e.IsSet {
		return kmsg.ConfigSourceDynamicTopicConfig
	}
	return kmsg.ConfigSourceDefaultConfig
}

func (c *call) describeConfigs(req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) {
	if !c.takeTurn() {
		return
	}
	asked, _ := distinct(req.Resources, func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} })
	for _, q := range asked {
		entries, err := c.settingsOf(resource{q.ResourceType, q.ResourceName})
		out := kmsg.DescribeConfigsResponseResource{ResourceType: q.ResourceType, ResourceName: q.ResourceName, ErrorCode: readCode(err), ErrorMessage: message(err)}
		for _, e := range entries {
			if len(q.ConfigNames) > 0 && !slices.Contains(q.ConfigNames, e.Name) {
				continue
			}
			shown := kmsg.DescribeConfigsResponseResourceConfig{
				Name: e.Name, Value: &e.Value, Source: sourceOf(e), ConfigType: e.Kind, ReadOnly: q.ResourceType != kmsg.ConfigResourceTypeTopic,
			}
			if req.IncludeSynonyms && e.IsSet {
				shown.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
					{Name: e.Name, Value: &e.Value, Source: shown.Source}, {Name: e.Name, Value: &e.Default, Source: kmsg.ConfigSourceDefaultConfig},
				}
			}
			if req.IncludeDocumentation && !e.Acts {
				shown.Documentation = new(doesNothing)
			}
			out.Configs = append(out.Configs, shown)
		}
		resp.Resources = append(resp.Resources, out)
	}
}

func (b *Broker) settingsOf(r resource) ([]settings.Entry, error) {
	switch r {
	case resource{kmsg.ConfigResourceTypeBroker, ""}: // the defaults of all brokers
		return nil, nil
	case resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(nodeID)}:
		return b.brokerSettings(), nil
	}
	t, err := b.topicOf(r)
	if err != nil {
		return nil, err
	}
	state := t.State()
	return settings.Describe(b.configOf(state), state.Kafka), nil
}

func (b *Broker) topicOf(r resource) (*engine.Topic, error) {
	if r.kind != kmsg.ConfigResourceTypeTopic {
		return nil, fmt.Errorf("%w: only topics have settings that can change, and only broker %d has any others", kerr.InvalidRequest, nodeID)
	}
	if err := registry.CheckName(r.name); err != nil {
		return nil, invalidAs(kerr.InvalidTopicException, err)
	}
	return b.engine.Topic(r.name)
}

// brokerSettings are those that tools and Kafka Streams ask for.
func (b *Broker) brokerSettings() (all []settings.Entry) {
	add := func(name string, kind kmsg.ConfigType, value string) {
		all = append(all, settings.Entry{Name: name, Value: value, Kind: kind, Acts: true})
	}
	byUse := *cmp.Or(b.AutoCreate, new(controller.TopicConfig))
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(b.AutoCreate != nil && !b.ReadOnly))
	add("broker.id", kmsg.ConfigTypeInt, strconv.Itoa(nodeID))
	add("default.replication.factor", kmsg.ConfigTypeInt, "1")
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(!b.ReadOnly))
	add("log.cleanup.policy", kmsg.ConfigTypeList, "delete")
	add("log.retention.bytes", kmsg.ConfigTypeLong, "-1")
	add("log.retention.ms", kmsg.ConfigTypeLong, "-1")
	add("message.max.bytes", kmsg.ConfigTypeInt, "16777216")
	add("node.id", kmsg.ConfigTypeInt, strconv.Itoa(nodeID))
	add("num.partitions", kmsg.ConfigTypeInt, strconv.Itoa(max(byUse.Partitions, 1)))
	add("transaction.max.timeout.ms", kmsg.ConfigTypeInt, "900000")
	return all
}

func set(given settings.Given, name string, value *string) error {
	return edit(given, name, kmsg.IncrementalAlterConfigOpSet, value)
}

func edit(given settings.Given, name string, op kmsg.IncrementalAlterConfigOp, value *string) error {
	if value == nil && op != kmsg.IncrementalAlterConfigOpDelete {
		return fmt.Errorf("%w: %.100q has a null value", kerr.InvalidConfig, name)
	}
	return given.Edit(name, op, text(value))
}

// configure has change edit what is set for a topic.
func (c *call) configure(r resource, repeated, dryRun bool, change func(next, stored settings.Given) error) error {
	_, err := c.topicOf(r)
	if asked := (settings.Given{}); errors.Is(err, log.ErrNotFound) { // Kafka judges the settings first
		if bad := change(asked, nil); bad != nil {
			err = bad
		} else if _, bad := settings.Apply(new(controller.TopicConfig), nil, asked); bad != nil {
			err = bad
		}
	}
	if err = cmp.Or(c.mayAdminister(repeated), err); err != nil {
		return err
	}
	var idle []string
	err = c.alter(r.name, dryRun, func(cfg *controller.TopicConfig, stored map[string]string) (_ map[string]string, err error) {
		old := settings.Of(*cfg, stored)
		next := maps.Clone(old)
		if err = change(next, stored); err == nil {
			idle, err = settings.Apply(cfg, old, next)
		}
		return settings.ToStore(stored, old, next), err
	})
	if err == nil && !dryRun {
		c.warnOfIdle(r.name, idle)
	}
	return invalidAs(kerr.InvalidConfig, err)
}

func (b *Broker) warnOfIdle(topic string, names []string) {
	if len(names) > 0 {
		b.engine.Logger.Warn("these Kafka settings are stored and shown, but do nothing", "topic", topic, "settings", names)
	}
}

func (c *call) alterConfigs(req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	defer c.limit(leaderWait)()
	key := func(r kmsg.AlterConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	asked, repeated := distinct(req.Resources, key)
	for _, q := range asked {
		configs, twice := distinct(q.Configs, func(s kmsg.AlterConfigsRequestResourceConfig) string { return s.Name })
		err := c.configure(key(q), repeated[key(q)] || len(configs) < len(q.Configs), req.ValidateOnly, func(next, stored settings.Given) (err error) {
			next.Clear(stored, slices.Collect(maps.Keys(twice)))
			for _, s := range configs {
				err = cmp.Or(err, set(next, s.Name, s.Value))
			}
			return err
		})
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: q.ResourceType, ResourceName: q.ResourceName, ErrorCode: writeCode(err), ErrorMessage: message(err),
		})
	}
}

func (c *call) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	defer c.limit(leaderWait)()
	key := func(r kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	}
	asked, repeated := distinct(req.Resources, key)
	for _, q := range asked {
		configs, _ := distinct(q.Configs, func(s kmsg.IncrementalAlterConfigsRequestResourceConfig) string { return s.Name })
		err := c.configure(key(q), repeated[key(q)] || len(configs) < len(q.Configs), req.ValidateOnly, func(next, _ settings.Given) (err error) {
			for _, s := range configs {
				err = cmp.Or(err, edit(next, s.Name, s.Op, s.Value))
			}
			return err
		})
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: q.ResourceType, ResourceName: q.ResourceName, ErrorCode: writeCode(err), ErrorMessage: message(err),
		})
	}
}
