//! The one-way latency of 8-byte messages between two processes that poll, through this crate and
//! through the C interface. It needs `cc`, librdmacm's headers, and `softrdma` on the `PATH`.
//!
//! The contenders take turns, in many short rounds, because where the two cores are placed changes
//! the latency more than the interface does. A round's figure is that of its median batch, and the
//! ratio is the median of each round's own.

use std::env;
use std::error::Error;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use softrdma::{
    Buffer, BufferList, Channel, ConnectOptions, Device, Endpoint, Listener, QueueOptions,
    QueuePair, Work,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 151;
/// Enough that the median batch comes after the rings' pages have all been touched.
const BATCHES: usize = 150;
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
    for _ in 0..ROUNDS {
        for (name, figures) in &mut contenders {
            figures.push(measure(name)?);
        }
    }
    println!("One way, in ns, over {ROUNDS} rounds:\n{:10} best median  worst   ratio to C", "");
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

fn side(contender: &str, port: &str) -> Result<Command> {
    let mut command =
        Command::new(if contender == "C" { "softrdma".into() } else { env::current_exe()? });
    match contender {
        "C" => command.args(["run", "--", C_PROGRAM, &BATCHES.to_string(), &TRIPS.to_string()]),
        _ => command.arg(contender),
    };
    command.arg(port).env("SOFTRDMA_ADDRESS", "127.0.0.1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    Ok(command)
}

fn measure(contender: &str) -> Result<f64> {
    let mut server = side(contender, "0")?.spawn()?;
    let port = server.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    let client = side(contender, &port.ok_or("the server did not start")??)?.output()?;
    if !client.status.success() {
        server.kill()?;
        return Err("the client failed".into());
    }
    server.wait()?;
    let times = str::from_utf8(&client.stdout)?.lines().map(str::parse::<u64>);
    let mut times = times.collect::<std::result::Result<Vec<_>, _>>()?;
    times.sort();
    Ok(times[BATCHES / 2] as f64 / (2 * TRIPS) as f64)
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
        (0..BATCHES * TRIPS).try_for_each(|_| player.wait().and_then(|()| player.ping()))?;
        return Ok(io::read_to_string(io::stdin()).map(drop)?);
    }
    endpoint.connect((LOOPBACK, port), &terms, None)?;
    let mut times = Vec::with_capacity(BATCHES);
    for _ in 0..BATCHES {
        let start = Instant::now();
        (0..TRIPS).try_for_each(|_| player.ping().and_then(|()| player.wait()))?;
        times.push(start.elapsed());
    }
    times.iter().for_each(|time| println!("{}", time.as_nanos()));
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
