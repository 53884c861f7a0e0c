//! The one-way latency of 8-byte messages between two processes that poll, through this crate and
//! through the C interface. It needs `cc`, librdmacm's headers, and `softrdma` on the `PATH`.
//!
//! The contenders take turns, in many short rounds, because where the two cores are placed changes
//! the latency more than the interface does. A round's figure is that of its median batch, and the
//! ratio is the median of each round's own.

use std::env;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use softrdma::{
    Buffer, BufferList, Channel, ConnectOptions, Device, Endpoint, Listener, QueueOptions,
    QueuePair, Work,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Each has new processes, whose memory is laid out anew.
const MATCHES: usize = 25;
const ROUNDS: usize = 41;
const BATCHES: usize = 25;
const TRIPS: usize = 100;
const LENGTH: usize = 8;
const DEPTH: usize = 16;
const LOOPBACK: [u8; 4] = [127, 0, 0, 1];
const C_PROGRAM: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/pingpong");

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [kind, port] if kind == "QueuePair" => play(Bare::new()?, port.parse()?),
        [kind, port] if kind == "Channel" => play(Fed::new()?, port.parse()?),
        _ => compare(),
    }
}

fn compare() -> Result<()> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/latency/pingpong.c");
    let arguments = ["-O2", source, "-o", C_PROGRAM, "-lrdmacm", "-libverbs"];
    if !Command::new("cc").args(arguments).status()?.success() {
        return Err("cannot build the C program".into());
    }
    let mut contenders = ["C", "QueuePair", "Channel"].map(|name| (name, Vec::new()));
    for _ in 0..MATCHES {
        let pairs = contenders.iter().map(|(name, _)| Pair::start(name));
        let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
        for _ in 0..ROUNDS {
            for (pair, (_, figures)) in pairs.iter_mut().zip(&mut contenders) {
                figures.push(pair.play_round()?);
            }
        }
    }
    let rounds = MATCHES * ROUNDS;
    println!("One way, in ns, over {rounds} rounds:\n{:10} best median  worst   ratio to C", "");
    for (name, figures) in &contenders {
        let [best, median, worst] = spread(figures.clone());
        let [_, ratio, _] =
            spread(figures.iter().zip(&contenders[0].1).map(|(own, c)| own / c).collect());
        println!("{name:9} {best:5.0} {median:6.0} {worst:6.0} {ratio:12.2}");
    }
    Ok(())
}

/// The least, the median and the most.
fn spread(mut figures: Vec<f64>) -> [f64; 3] {
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|place| figures[place])
}

/// A process that plays a round for each byte of its input, and then prints a line.
struct Side {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Side {
    fn start(contender: &str, port: &str) -> Result<Self> {
        let mut command =
            Command::new(if contender == "C" { "softrdma".into() } else { env::current_exe()? });
        match contender {
            "C" => command.args(["run", "--", C_PROGRAM, &BATCHES.to_string(), &TRIPS.to_string()]),
            _ => command.arg(contender),
        };
        command.arg(port).env("SOFTRDMA_ADDRESS", "127.0.0.1");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().ok_or("it has no output")?);
        Ok(Self { process, output })
    }

    fn line(&mut self) -> Result<String> {
        Ok((&mut self.output).lines().next().ok_or("a contender has ended early")??)
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

struct Pair {
    server: Side,
    client: Side,
}

impl Pair {
    fn start(contender: &str) -> Result<Self> {
        let mut server = Side::start(contender, "0")?;
        Ok(Self { client: Side::start(contender, &server.line()?)?, server })
    }

    fn play_round(&mut self) -> Result<f64> {
        for side in [&mut self.server, &mut self.client] {
            side.process.stdin.as_mut().ok_or("it has no input")?.write_all(b".")?;
        }
        let times = self
            .client
            .line()?
            .split_whitespace()
            .map(str::parse)
            .collect::<std::result::Result<_, _>>()?;
        self.server.line()?;
        let [_, median, _] = spread(times);
        Ok(median / (2 * TRIPS) as f64)
    }
}

trait Player {
    fn endpoint(&self) -> &Endpoint;
    fn ping(&mut self) -> Result<()>;
    fn wait(&mut self) -> Result<()>;
}

fn options() -> QueueOptions {
    QueueOptions::new().send_depth(DEPTH).receive_depth(DEPTH).sges(1).receive_length(LENGTH)
}

/// Port 0 serves.
fn play(mut player: impl Player, port: u16) -> Result<()> {
    let (endpoint, terms) = (player.endpoint(), ConnectOptions::new());
    if port == 0 {
        let listener = Listener::bind(endpoint.device(), (LOOPBACK, 0))?;
        println!("{}", listener.address().port().ok_or("the listener has no port")?);
        endpoint.accept(listener.request(None)?, &terms, None)?;
    } else {
        endpoint.connect((LOOPBACK, port), &terms, None)?;
    }
    while io::stdin().read(&mut [0])? > 0 {
        if port == 0 {
            (0..BATCHES * TRIPS).try_for_each(|_| player.wait().and_then(|()| player.ping()))?;
        } else {
            for _ in 0..BATCHES {
                let start = Instant::now();
                (0..TRIPS).try_for_each(|_| player.ping().and_then(|()| player.wait()))?;
                print!("{} ", start.elapsed().as_nanos());
            }
        }
        println!();
    }
    Ok(())
}

struct Bare {
    pair: QueuePair,
    spare: Vec<BufferList>,
}

impl Bare {
    const SEND: u64 = 0;
    const RECEIVE: u64 = 1;

    fn new() -> Result<Self> {
        let device = Device::open()?;
        let mut bare = Self { pair: QueuePair::reliable(&device, &options())?, spare: Vec::new() };
        for _ in 0..DEPTH {
            bare.pair.post_receive(Self::RECEIVE, device.allocate(LENGTH)?)?;
            bare.spare.push(device.allocate(LENGTH)?.into());
        }
        Ok(bare)
    }
}

impl Player for Bare {
    fn endpoint(&self) -> &Endpoint {
        &self.pair
    }

    fn ping(&mut self) -> Result<()> {
        let buffers = self.spare.pop().ok_or("the sends do not complete")?;
        Ok(self.pair.post(Self::SEND, Work::send(buffers))?)
    }

    fn wait(&mut self) -> Result<()> {
        loop {
            let Some(completion) = self.pair.poll()? else { continue };
            completion.status?;
            if completion.id == Self::RECEIVE {
                return Ok(self.pair.post_receive(Self::RECEIVE, completion.buffers)?);
            }
            self.spare.push(completion.buffers);
        }
    }
}

/// Like the others it allocates nothing: each message leaves in the buffer that the last came in.
struct Fed {
    channel: Channel,
    ball: Option<Buffer>,
}

impl Fed {
    fn new() -> Result<Self> {
        let device = Device::open()?;
        Ok(Self {
            channel: Channel::reliable(&device, &options())?,
            ball: Some(device.allocate(LENGTH)?),
        })
    }
}

impl Player for Fed {
    fn endpoint(&self) -> &Endpoint {
        &self.channel
    }

    fn ping(&mut self) -> Result<()> {
        Ok(self.channel.send(self.ball.take().ok_or("it is the peer's turn")?, None)?)
    }

    fn wait(&mut self) -> Result<()> {
        loop {
            if let Some(message) = self.channel.try_receive()? {
                self.ball = Some(message.data);
                return Ok(());
            }
        }
    }
}
