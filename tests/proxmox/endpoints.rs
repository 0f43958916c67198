//! A site with several API hosts, of which one is lost.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use crate::fixture::{Fixture, on_each_version};

/// A further API host, which dies in the middle of a run: it passes on `bytes` of requests.
fn dying_host(fixture: &Fixture, bytes: u64) -> (u16, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = (listener.local_addr().unwrap().port(), fixture.site.site().endpoint.port());
    let thread = thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        drop(listener);
        let server = TcpStream::connect(("127.0.0.1", ports.1.unwrap())).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            io::copy(&mut io::Read::take(&client, bytes), &mut &server).ok();
            [&client, &server].iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        });
    });
    (ports.0, thread)
}

#[test]
fn a_run_goes_on_at_the_next_host() {
    on_each_version(|fixture, _| {
        let (port, host) = dying_host(&fixture, 400);
        let own = format!("'{}'", fixture.site.site().endpoint);
        fixture.project.edit("site.yaml", &own, &format!("['http://127.0.0.1:{port}', {own}]"));
        fixture.run().success();
        host.join().unwrap();
        assert_eq!(fixture.ids().len(), 3);
        fixture.assert_settled();
        fixture.destroy().success();
    });
}
