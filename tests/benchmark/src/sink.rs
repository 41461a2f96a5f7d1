//! A span receiver that takes as little as it can of the CPU that the servers are measured on.

use anyhow::Result;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

pub fn serve(address: SocketAddr) -> Result<()> {
    for stream in TcpListener::bind(address)?.incoming() {
        let stream = stream?;
        std::thread::spawn(move || discard_requests(&stream));
    }
    Ok(())
}

fn discard_requests(mut stream: &TcpStream) -> Result<()> {
    let mut input = BufReader::with_capacity(256 << 10, stream);
    let mut line = String::new();
    let mut body_bytes = 0;
    while input.read_line(&mut line)? > 0 {
        if let Some(length) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            body_bytes = length.trim().parse()?;
        } else if line == "\r\n" {
            io::copy(&mut input.by_ref().take(body_bytes), &mut io::sink())?;
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
        }
        line.clear();
    }
    Ok(())
}
