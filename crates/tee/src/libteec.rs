//! OP-TEE's client library, loaded when it is first needed so that no build depends on it.
//!
//! The types are those of GlobalPlatform's TEE Client API, as `tee_client_api.h` lays them out. The
//! parts that it leaves to the implementation are given more room than they take.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::ptr;

use libloading::Library;
use sealmq_vault::Fault;

use crate::{CALL, MAX_CALL, MORE, Port, UUID};

/// The secure world maps this at every call, so it is small, and a long answer takes several.
const OUTPUT: usize = 128 << 10;
const LOGIN_PUBLIC: u32 = 0;
const MEM_INPUT: u32 = 1;
const MEM_OUTPUT: u32 = 2;
/// A partial input reference, a partial output reference and an output value.
const PARAMETERS: u32 = 0xd | 0xe << 4 | 0x2 << 8;
const ITEM_NOT_FOUND: u32 = 0xffff_0008;
const TARGET_DEAD: u32 = 0xffff_3024;

/// A session with the trusted application. Once it is open, a call needs no file and no new memory.
pub struct Libteec {
    /// The library keeps pointers to these, so they never move.
    state: Box<State>,
    /// How many of the four steps of opening have been taken.
    opened: u8,
    api: Api,
}

#[derive(Default)]
struct State {
    context: Private,
    session: Private,
    input: SharedMemory,
    output: SharedMemory,
}

type Private = [usize; 16];

#[derive(Default)]
#[repr(C)]
struct SharedMemory {
    buffer: *mut u8,
    size: usize,
    flags: u32,
    private: Private,
}

#[repr(C)]
struct Uuid(u32, u16, u16, [u8; 8]);

#[repr(C)]
struct Operation {
    started: u32,
    types: u32,
    parameters: [Parameter; 4],
    private: Private,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Parameter {
    reference: Reference,
    value: [u32; 2],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Reference {
    parent: *mut SharedMemory,
    size: usize,
    offset: usize,
}

type OpenSession = unsafe extern "C" fn(
    *mut Private,
    *mut Private,
    *const Uuid,
    u32,
    *const c_void,
    *mut Operation,
    *mut u32,
) -> u32;

struct Api {
    initialize: unsafe extern "C" fn(*const c_char, *mut Private) -> u32,
    finalize: unsafe extern "C" fn(*mut Private),
    open: OpenSession,
    close: unsafe extern "C" fn(*mut Private),
    invoke: unsafe extern "C" fn(*mut Private, u32, *mut Operation, *mut u32) -> u32,
    allocate: unsafe extern "C" fn(*mut Private, *mut SharedMemory) -> u32,
    release: unsafe extern "C" fn(*mut SharedMemory),
    _library: Library,
}

impl Libteec {
    /// Opens a session.
    pub fn open() -> Result<Self, Fault> {
        let api = Api::load().map_err(|error| {
            let hint = "this needs an Arm machine with OP-TEE and its client library (libteec2); \
                        elsewhere, use the process vault";
            Fault::Tee(format!("cannot load OP-TEE's client library: {error}\nhint: {hint}"))
        })?;
        let mut this = Self { state: Box::default(), opened: 0, api };
        let (State { context, session, input, output }, api) = (&mut *this.state, &this.api);
        (input.size, input.flags, output.size, output.flags) =
            (MAX_CALL, MEM_INPUT, OUTPUT, MEM_OUTPUT);
        let mut step = |code| check(code, this.opened).map(|()| this.opened += 1);
        // SAFETY: each pointer is to a value of the type that the function takes, or is null where
        // that is allowed. Those that the library keeps are boxed, and outlive their use in `drop`.
        unsafe {
            step((api.initialize)(ptr::null(), context))?;
            let (data, operation) = (ptr::null(), ptr::null_mut());
            step((api.open)(context, session, &uuid(), LOGIN_PUBLIC, data, operation, &mut 0))?;
            step((api.allocate)(context, input))?;
            step((api.allocate)(context, output))?;
        }
        Ok(this)
    }

    /// Appends a part of the answer, and says whether there is more.
    fn invoke(&mut self, command: u32, len: usize, answer: &mut Vec<u8>) -> Result<bool, Fault> {
        let State { session, input, output, .. } = &mut *self.state;
        let mut parameters = [Parameter { reference: Reference::default() }; 4];
        parameters[0].reference = Reference { parent: input, size: len, offset: 0 };
        parameters[1].reference = Reference { parent: output, size: OUTPUT, offset: 0 };
        let mut operation =
            Operation { started: 0, types: PARAMETERS, parameters, private: Private::default() };
        // SAFETY: the session and both buffers are open. The union's fields are read as `PARAMETERS`
        // says that they are written, and no more of the buffer is read than it has.
        unsafe {
            check((self.api.invoke)(session, command, &mut operation, &mut 0), self.opened)?;
            let len = operation.parameters[1].reference.size.min(OUTPUT);
            answer.extend_from_slice(std::slice::from_raw_parts(output.buffer, len));
            Ok(operation.parameters[2].value[0] > 0)
        }
    }
}

impl Port for Libteec {
    fn call(&mut self, input: &[u8]) -> Result<Vec<u8>, Fault> {
        if input.is_empty() || input.len() > MAX_CALL {
            return Err(Fault::Tee(format!("a call cannot have {} bytes", input.len())));
        }
        // SAFETY: the buffer has `MAX_CALL` bytes, and nothing else uses it between calls.
        unsafe { ptr::copy_nonoverlapping(input.as_ptr(), self.state.input.buffer, input.len()) };
        let mut answer = Vec::new();
        let mut more = self.invoke(CALL, input.len(), &mut answer)?;
        while more {
            more = self.invoke(MORE, 1, &mut answer)?;
        }
        Ok(answer)
    }
}

impl Drop for Libteec {
    fn drop(&mut self) {
        let State { context, session, input, output } = &mut *self.state;
        for step in (0..self.opened).rev() {
            // SAFETY: this undoes, once and in reverse, just the steps that succeeded.
            unsafe {
                match step {
                    0 => (self.api.finalize)(context),
                    1 => (self.api.close)(session),
                    2 => (self.api.release)(input),
                    _ => (self.api.release)(output),
                }
            }
        }
    }
}

impl Api {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: libteec does nothing when it is loaded, and these are its functions' types. The
        // pointers are kept beside the library, and so do not outlive it.
        unsafe {
            let library = Library::new("libteec.so.2")?;
            Ok(Self {
                initialize: *library.get(b"TEEC_InitializeContext")?,
                finalize: *library.get(b"TEEC_FinalizeContext")?,
                open: *library.get(b"TEEC_OpenSession")?,
                close: *library.get(b"TEEC_CloseSession")?,
                invoke: *library.get(b"TEEC_InvokeCommand")?,
                allocate: *library.get(b"TEEC_AllocateSharedMemory")?,
                release: *library.get(b"TEEC_ReleaseSharedMemory")?,
                _library: library,
            })
        }
    }
}

fn uuid() -> Uuid {
    let number = u128::from_str_radix(&UUID.replace('-', ""), 16).expect("it is a UUID");
    let low = (number as u64).to_be_bytes();
    Uuid((number >> 96) as u32, (number >> 80) as u16, (number >> 64) as u16, low)
}

fn check(code: u32, step: u8) -> Result<(), Fault> {
    Err(Fault::Tee(match (code, step) {
        (0, _) => return Ok(()),
        (_, 0) => "cannot open OP-TEE's device\nhint: load the `optee` driver, and let this user \
                   read and write /dev/tee0"
            .into(),
        (ITEM_NOT_FOUND, 1) => format!(
            "OP-TEE has no trusted application {UUID}\nhint: put {UUID}.ta in \
             /usr/lib/optee_armtz, and start tee-supplicant"
        ),
        (_, 1) => format!(
            "OP-TEE did not start the trusted application (error {code:#x})\nhint: check that \
             tee-supplicant runs, that the application is signed with this board's key, and that \
             12 MiB of secure memory is free"
        ),
        (TARGET_DEAD, _) => {
            "the trusted application has stopped\nhint: see the secure world's console".into()
        }
        _ => format!(
            "a call to OP-TEE failed (error {code:#x})\nhint: see the secure world's console"
        ),
    }))
}
