//! OP-TEE's random numbers and secure storage.
//!
//! Each `unsafe` block passes an open handle, and pointers with the lengths of their own slices.

use alloc::format;
use core::{mem, ptr};

use optee_utee_sys::*;
use sealmq_seal::Random;
use sealmq_tee::{Object, Platform};
use sealmq_vault::Fault;

/// With no flag for sharing, nobody else can open the object meanwhile.
const ACCESS: u32 =
    TEE_DATA_FLAG_ACCESS_READ | TEE_DATA_FLAG_ACCESS_WRITE | TEE_DATA_FLAG_ACCESS_WRITE_META;

#[derive(Clone)]
pub struct OpTee;

/// An open object, or null once OP-TEE has closed it.
pub struct Stored(TEE_ObjectHandle);

impl Random for OpTee {
    fn fill(&mut self, out: &mut [u8]) {
        unsafe { TEE_GenerateRandom(out.as_mut_ptr().cast(), out.len()) }
    }
}

impl Platform for OpTee {
    type Object = Stored;

    fn open(&self, name: &str) -> Result<Option<Stored>, Fault> {
        let (id, mut handle) = (name.as_ptr().cast(), ptr::null_mut());
        match unsafe {
            TEE_OpenPersistentObject(TEE_STORAGE_PRIVATE, id, name.len(), ACCESS, &mut handle)
        } {
            TEE_ERROR_ITEM_NOT_FOUND => Ok(None),
            code => check(code).map(|()| Some(Stored(handle))),
        }
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<Stored, Fault> {
        let mut handle = ptr::null_mut();
        let code = unsafe {
            TEE_CreatePersistentObject(
                TEE_STORAGE_PRIVATE,
                name.as_ptr().cast(),
                name.len(),
                ACCESS,
                ptr::null_mut(),
                bytes.as_ptr().cast(),
                bytes.len(),
                &mut handle,
            )
        };
        check(code).map(|()| Stored(handle))
    }
}

impl Object for Stored {
    fn size(&mut self) -> Result<usize, Fault> {
        // SAFETY: it holds only numbers.
        let mut info: TEE_ObjectInfo = unsafe { mem::zeroed() };
        self.check(unsafe { TEE_GetObjectInfo1(self.0, &mut info) }).map(|()| info.dataSize)
    }

    fn read(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Fault> {
        self.seek(offset)?;
        let mut len = 0;
        self.check(unsafe {
            TEE_ReadObjectData(self.0, out.as_mut_ptr().cast(), out.len(), &mut len)
        })?;
        check(if len == out.len() { TEE_SUCCESS } else { TEE_ERROR_NO_DATA })
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.seek(offset)?;
        self.check(unsafe { TEE_WriteObjectData(self.0, bytes.as_ptr().cast(), bytes.len()) })
    }

    fn delete(mut self) -> Result<(), Fault> {
        let handle = mem::replace(&mut self.0, ptr::null_mut());
        check(unsafe { TEE_CloseAndDeletePersistentObject1(handle) })
    }
}

impl Stored {
    fn seek(&mut self, offset: usize) -> Result<(), Fault> {
        self.check(unsafe {
            TEE_SeekObjectData(self.0, offset as _, TEE_Whence::TEE_DATA_SEEK_SET)
        })
    }

    /// OP-TEE closes an object that it finds to be corrupt.
    fn check(&mut self, code: TEE_Result) -> Result<(), Fault> {
        if code == TEE_ERROR_CORRUPT_OBJECT {
            self.0 = ptr::null_mut();
        }
        check(code)
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        // It ignores null.
        unsafe { TEE_CloseObject(self.0) }
    }
}

fn check(code: TEE_Result) -> Result<(), Fault> {
    let hint = match code {
        TEE_SUCCESS => return Ok(()),
        TEE_ERROR_ACCESS_CONFLICT => "another process has this vault open; stop it first",
        _ => "check that tee-supplicant runs, and its disk's space and health",
    };
    Err(Fault::Tee(format!("the TEE's secure storage failed (error {code:#x})\nhint: {hint}")))
}
