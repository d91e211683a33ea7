import java.io.FileReader;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** Counts the words in topic "lines" into topic "counts", until it is killed. Its argument is a file of settings. */
public class WordCount {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.load(new FileReader(args[0]));
        var text = Serdes.String();
        var topology = new StreamsBuilder();
        topology.stream("lines", Consumed.with(text, text))
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word, Grouped.with(text, text))
            .count()
            .toStream()
            .to("counts", Produced.with(text, Serdes.Long()));
        new KafkaStreams(topology.build(), settings).start();
    }
}
